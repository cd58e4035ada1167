load("@conda//:paths.bzl", "PREFIX")
load("//third_party:rules.bzl", "core_library", "core_test", "proto_library")

exports_files(["executable.proto"])

proto_library(
    name = "executable",
    src = "executable.proto",
    visibility = ["//visibility:public"],
)

core_library(
    name = "mesh",
    hdrs = [
        "event.h",
        "mesh.h",
    ],
    visibility = ["//mesh:__pkg__"],
    deps = ["@conda//:absl"],
)

# What each kind of device builds on.
core_library(
    name = "device",
    srcs = [
        "allocator.cc",
        "region.cc",
        "threads.cc",
        "timing.cc",
        "topology.cc",
    ],
    hdrs = [
        "allocator.h",
        "client.h",
        "device.h",
        "matrix.h",
        "network.h",
        "region.h",
        "threads.h",
        "timing.h",
        "topology.h",
    ],
    visibility = [":__subpackages__"],
    deps = [
        ":executable",
        ":mesh",
        "//support",
    ],
)

core_library(
    name = "runtime",
    srcs = [
        "calibrate.cc",
        "calibrate.h",
        "client.cc",
        "completion.cc",
        "completion.h",
        "options.cc",
        "program.cc",
        "program.h",
        "quorum.cc",
        "quorum.h",
        "replay.cc",
        "replay.h",
        "validate.cc",
        "worker.cc",
        "worker.h",
        "worker_rank.cc",
    ],
    hdrs = [
        "client.h",
        "timing.h",
        "validate.h",
    ],
    visibility = [
        "//frontend:__pkg__",
        "//runtime/model:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":device",
        ":executable",
        "//runtime/cpu",
        "//runtime/cuda",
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
    name = "runtime_test",
    size = "small",
    srcs = glob(["*_test.cc"]) + [
        "test_util.h",
        "//runtime/cpu:tests",
    ],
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
        ":device",
        ":runtime",
        "//runtime/cpu",
        "//support",
    ],
)
