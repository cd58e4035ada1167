load("//third_party:install.bzl", "installed_headers")
load("//third_party:rules.bzl", "core_library")

cc_library(
    name = "api",
    hdrs = ["api.h"],
    visibility = ["//visibility:public"],
)

[
    cc_library(
        name = name,
        hdrs = [name + ".h"],
        visibility = ["//visibility:public"],
        deps = [":api"],
    )
    for name in [
        "device_api",
        "diagnostics_api",
        "export_api",
        "launch_api",
        "memory_api",
        "model_api",
        "placement_api",
    ]
]

cc_library(
    name = "tensor",
    hdrs = ["tensor.h"],
    visibility = ["//frontend/library:__pkg__"],
    deps = [":api"],
)

installed_headers(
    name = "installed_headers",
    srcs = glob(["*api.h"]) + ["tensor.h"],
    visibility = ["//visibility:public"],
)

# What the C API needs with or without a compiler.
core_library(
    name = "dlpack",
    srcs = ["dlpack.cc"],
    hdrs = ["dlpack.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":api",
        "//support",
        "//support:dtype",
    ],
)

core_library(
    name = "status",
    srcs = ["status.cc"],
    hdrs = ["status.h"],
    visibility = ["//frontend:__subpackages__"],
    deps = [
        ":api",
        ":dlpack",
    ],
    alwayslink = True,
)

# Running .tarry files, which takes no compiler.
core_library(
    name = "model",
    srcs = ["model_api.cc"],
    visibility = ["//frontend:__subpackages__"],
    deps = [
        ":dlpack",
        ":model_api",
        ":status",
        "//runtime/client",
    ],
    alwayslink = True,
)
