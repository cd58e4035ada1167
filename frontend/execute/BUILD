load("//third_party:rules.bzl", "core_library", "folder_library")

folder_library(
    library = core_library,
    deps = [
        "//frontend/api",
        "//frontend/api:launch_api",
        "//frontend/api:status",
        "//frontend/bounds",
        "//frontend/compile",
        "//frontend/diagnostics",
        "//frontend/planning",
        "//frontend/record",
        "//frontend/session",
        "//runtime/client",
        "//runtime/execute",
        "//support",
    ],
)
