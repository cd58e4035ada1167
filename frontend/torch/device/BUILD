load("//frontend/torch:shim.bzl", "shim_library")

shim_library(
    name = "device",
    visibility = [
        "//frontend/torch/distributed:__pkg__",
        "//frontend/torch/ops:__pkg__",
        "//frontend/torch/record:__pkg__",
    ],
    deps = [
        "//frontend/api:device_api",
        "//frontend/api:memory_api",
        "//frontend/api:placement_api",
        "//frontend/torch/interpreter",
    ],
)
