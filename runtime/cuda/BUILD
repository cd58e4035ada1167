load("//third_party:flags.bzl", "CUDA_COPTS")
load("//third_party:rules.bzl", "core_library")

core_library(
    name = "cuda",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = CUDA_COPTS,
    visibility = ["//runtime:__subpackages__"],
    deps = [
        "//runtime:device",
        "//runtime:executable",
        "//support",
    ],
)

cc_library(
    name = "opaque_floats",
    hdrs = ["opaque_floats.h"],
    visibility = ["//tests/simgpu:__pkg__"],
)
