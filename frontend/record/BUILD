load("//third_party:rules.bzl", "core_library", "folder_library")

folder_library(
    library = core_library,
    deps = [
        "//frontend/api",
        "//frontend/api:launch_api",
        "//ir",
        "//runtime/client",
        "//runtime/format",
        "//support",
        "//support:dtype",
    ],
)
