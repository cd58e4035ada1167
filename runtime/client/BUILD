load("@conda//:paths.bzl", "PREFIX")
load("//third_party:rules.bzl", "core_library", "core_test", "folder_library")

folder_library(
    # The implementation of `Client`, whose headers are private.
    srcs = glob(
        ["local/*"],
        exclude = ["local/*_test.cc"],
    ),
    library = core_library,
    deps = [
        "//runtime/cpu",
        "//runtime/cuda",
        "//runtime/device",
        "//runtime/distributed",
        "//runtime/execute",
        "//runtime/format",
        "//support",
    ],
)

genrule(
    name = "test_kernels",
    testonly = True,
    srcs = ["testdata/kernels.c"],
    outs = [
        "kernels.o",
        "kernels.ptx",
    ],
    cmd = " && ".join([
        PREFIX + "/bin/clang --no-default-config -O2 $< " + flags
        for flags in [
            "--target=x86_64-linux -fPIC -c -o $(location kernels.o)",
            "--target=nvptx64 -march=sm_80 -S -o $(location kernels.ptx)",
        ]
    ]),
)

core_test(
    name = "client_test",
    size = "small",
    srcs = glob([
        "**/*_test.cc",
        "test_*.h",
    ]),
    data = [
        ":test_kernels",
        "//tests/simgpu:libraries",
        "@conda//:bin/ptxas",
    ],
    env = {
        "SIM_GPU_COUNT": "5",
        "SIM_GPU_PTXAS": "$(rootpath @conda//:bin/ptxas)",
    },
    deps = [
        ":client",
        "//runtime/cpu",
        "//runtime/device",
        "//runtime/distributed",
        "//runtime/format",
        "//support",
    ],
)
