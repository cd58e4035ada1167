load("//third_party:flags.bzl", "TORCH_COPTS")
load("//third_party:rules.bzl", "precompiled_header", "with_precompiled_header")

precompiled_header(
    name = "pch",
    src = "pch.h",
    copts = TORCH_COPTS,
)

with_precompiled_header(
    cc_library,
    ":pch",
    name = "shim",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["pch.h"],
    ),
    copts = TORCH_COPTS + ["-fvisibility=hidden"],
    deps = [
        "//frontend:api",
        "@conda//:torch",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libtarry_torch.so",
    srcs = ["//frontend:libtarry.so"],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [":shim"],
)
