load("//third_party:rules.bzl", "core_library", "folder_library")

folder_library(
    library = core_library,
    deps = [
        "//codegen/program",
        "//frontend/api:diagnostics_api",
        "//frontend/record",
        "//runtime/device",
        "//runtime/format",
        "//support",
    ],
)
