load("//frontend/torch:shim.bzl", "shim_library")

shim_library(
    name = "record",
    visibility = ["//frontend/torch/ops:__pkg__"],
    deps = [
        "//frontend/api:launch_api",
        "//frontend/torch/device",
        "//frontend/torch/interpreter",
    ],
)
