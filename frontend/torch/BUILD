# Includes point downward in this order: distributed, ops, record, device, interpreter, and the C API.

load(":shim.bzl", "shim")

package(default_visibility = [":__subpackages__"])

shim(
    name = "shim",
    precompiled = "pch.h",
    deps = [
        "//frontend/torch/distributed",
        "//frontend/torch/ops",
    ],
)
