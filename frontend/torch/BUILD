# Includes point downward in this order: distributed, ops, record, device, interpreter, and the C API.

load("//third_party:flags.bzl", "TORCH_COPTS")
load("//third_party:rules.bzl", "precompiled_header")

package(default_visibility = [":__subpackages__"])

precompiled_header(
    name = "pch",
    src = "pch.h",
    copts = TORCH_COPTS,
)

cc_binary(
    name = "libtarry_torch.so",
    srcs = ["//frontend:libtarry.so"],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "//frontend/torch/distributed",
        "//frontend/torch/ops",
    ],
)
