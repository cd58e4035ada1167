"""The rules of the shim, which is built once for the environment's PyTorch and once for the newest release.

The targets for the newest release end in `_newest`. They are built only by name, since that release may not be installed.
"""

load("@conda//:torch.bzl", "TORCH_RELEASES")
load("//third_party:rules.bzl", "precompiled_header", "with_precompiled_header")

def _build(suffix, release, include_flag, copts = [], tags = []):
    directory = TORCH_RELEASES[release]
    include = include_flag + directory + "/include"
    return struct(
        suffix = suffix,
        library = "libtarry_torch-%s.so" % release,
        include = include,
        copts = [include] + copts + ["-fvisibility=hidden"],
        linkopts = ["-L%s/lib" % directory, "-ltorch_cpu", "-lc10"],
        tags = tags,
    )

_BUILDS = [
    _build("", TORCH_RELEASES.keys()[0], "-isystem"),
    _build(
        "_newest",
        TORCH_RELEASES.keys()[1],
        # Bazel refuses headers outside the environment, so this flag and -MMD keep them from its notice.
        # Their path names the release, so a new release still rebuilds everything.
        "-idirafter",
        copts = [
            "-MMD",
            "-Wno-unused-command-line-argument",
            # The oldest release lacks what replaces a deprecated name, and some of the virtual functions.
            "-Wno-deprecated-declarations",
            "-Wno-inconsistent-missing-override",
        ],
        tags = ["manual"],
    ),
]

def _in_build(build, deps):
    """`deps`, with each folder of the shim replaced by its library in `build`."""
    return [
        "%s:%s%s" % (dep, dep.split("/")[-1], build.suffix) if dep.startswith("//frontend/torch/") else dep
        for dep in deps
    ]

def shim_library(name, deps, visibility):
    """All sources of a package. They register themselves with PyTorch, so all are linked."""
    for build in _BUILDS:
        with_precompiled_header(
            native.cc_library,
            "//frontend/torch:pch" + build.suffix,
            name = name + build.suffix,
            srcs = native.glob(["*.cc"]),
            hdrs = native.glob(["*.h"], allow_empty = True),
            copts = build.copts,
            tags = build.tags,
            visibility = visibility,
            deps = _in_build(build, deps) + ["//frontend/api"],
            alwayslink = True,
        )

def shim(name, precompiled, deps):
    """The shared library, as libtarry_torch-RELEASE.so.

    Args:
      name: A target for the library that does not depend on the release.
      precompiled: The header that all of its sources start from.
      deps: The folders of the shim that no other folder includes.
    """
    for build in _BUILDS:
        precompiled_header(name = "pch" + build.suffix, src = precompiled, copts = [build.include], tags = build.tags)
        native.cc_binary(
            name = build.library,
            srcs = ["//frontend:libtarry.so"],
            linkopts = build.linkopts,
            linkshared = True,
            tags = build.tags,
            deps = _in_build(build, deps),
        )
        native.filegroup(
            name = name + build.suffix,
            srcs = [build.library],
            tags = build.tags,
            visibility = ["//visibility:public"],
        )
