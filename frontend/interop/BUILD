load("//third_party:rules.bzl", "core_library", "folder_library")

folder_library(
    library = core_library,
    deps = [
        "//frontend/api:memory_api",
        "//frontend/execute",
        "//frontend/record",
        "//frontend/session",
        "//runtime/client",
        "//runtime/device",
        "//support",
    ],
)
