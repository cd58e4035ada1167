load("//third_party:rules.bzl", "core_library", "folder_library")

folder_library(
    library = core_library,
    deps = [
        "//runtime/device",
        "//runtime/format",
        "//support",
    ],
)

# The built-in CUDA kernels include it.
exports_files(["sort_key.h"])
