load("//frontend/torch:shim.bzl", "shim_library")

shim_library(
    name = "ops",
    visibility = ["//frontend/torch:__pkg__"],
    deps = [
        "//frontend/torch/device",
        "//frontend/torch/record",
    ],
)
