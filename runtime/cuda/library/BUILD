load("//third_party:flags.bzl", "CUDA_COPTS")
load("//third_party:rules.bzl", "core_library", "folder_library")

folder_library(
    copts = CUDA_COPTS,
    library = core_library,
    deps = [
        "//runtime/cuda/driver",
        "//runtime/device",
        "//runtime/format",
        "//runtime/linalg",
        "//runtime/rows",
        "//support",
    ],
)
