load("//third_party:flags.bzl", "CUDA_COPTS")
load("//third_party:rules.bzl", "core_library", "folder_library")

folder_library(
    copts = CUDA_COPTS,
    library = core_library,
    deps = [
        "//runtime/cuda/collectives",
        "//runtime/cuda/driver",
        "//runtime/cuda/library",
        "//runtime/device",
        "//runtime/format",
        "//support",
    ],
)
