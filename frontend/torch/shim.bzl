"""The rule for the folders of the shim."""

load("//third_party:flags.bzl", "TORCH_COPTS")
load("//third_party:rules.bzl", "with_precompiled_header")

def shim_library(name, deps, visibility):
    """All sources of a package. They register themselves with PyTorch, so all are linked."""
    with_precompiled_header(
        native.cc_library,
        "//frontend/torch:pch",
        name = name,
        srcs = native.glob(["*.cc"]),
        hdrs = native.glob(["*.h"], allow_empty = True),
        copts = TORCH_COPTS + ["-fvisibility=hidden"],
        visibility = visibility,
        deps = deps + ["//frontend/api", "@conda//:torch"],
        alwayslink = True,
    )
