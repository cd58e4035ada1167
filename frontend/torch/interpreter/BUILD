load("//frontend/torch:shim.bzl", "shim_library")

shim_library(
    name = "interpreter",
    visibility = [
        "//frontend/torch/device:__pkg__",
        "//frontend/torch/distributed:__pkg__",
        "//frontend/torch/record:__pkg__",
    ],
    deps = ["//frontend/api:diagnostics_api"],
)
