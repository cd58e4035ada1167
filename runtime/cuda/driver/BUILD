load("@conda//:paths.bzl", "PREFIX")
load("//:layers.bzl", "layers_above")
load("//third_party:flags.bzl", "CUDA_COPTS")
load("//third_party:rules.bzl", "core_library", "folder_library")

package(default_visibility = layers_above())

folder_library(
    srcs = ["builtin_kernels.inc"],
    copts = CUDA_COPTS,
    library = core_library,
    deps = [
        "//runtime/device",
        "//runtime/format",
        "//runtime/rows",
        "//support",
    ],
)

# The PTX of each file as a raw string literal. sm_50 is the oldest GPU that CUDA 12 drives.
# Everything is inlined, so that each kernel can be loaded alone.
genrule(
    name = "builtin_kernels",
    srcs = glob(["*.cu"]) + [
        "builtin_arguments.h",
        "builtin_device.h",
        "//runtime/rows:sort_key.h",
    ],
    outs = ["builtin_kernels.inc"],
    cmd = " ".join([
        "for file in %s; do" % " ".join(["$(location %s)" % file for file in glob(["*.cu"])]),
        "echo -n 'R\"ptx(';",
        PREFIX + "/bin/clang --no-default-config -x c++ -std=c++20 -O2 -Wall -Werror -ffp-contract=off -fno-jump-tables -I.",
        "-mllvm -inline-threshold=100000 --target=nvptx64 -march=sm_50 --cuda-feature=+ptx80 -S -o - $$file;",
        "echo ')ptx\",'; done > $@",
    ]),
)

cc_library(
    name = "opaque_floats",
    hdrs = ["opaque_floats.h"],
)
