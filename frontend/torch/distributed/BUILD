load("//frontend/torch:shim.bzl", "shim_library")

shim_library(
    name = "distributed",
    visibility = ["//frontend/torch:__pkg__"],
    deps = [
        "//frontend/torch/device",
        "//frontend/torch/interpreter",
    ],
)
