load("//third_party:flags.bzl", "CUDA_COPTS")
load("//third_party:rules.bzl", "core_test")

package(default_testonly = True)

HEADER_COPTS = CUDA_COPTS + [
    "-include",
    "runtime/cuda/driver/opaque_floats.h",
]

COPTS = HEADER_COPTS + [
    "-march=x86-64-v3",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fwrapv",
]

# Each library, and the sources of its entry points.
STAND_INS = {
    "libcublas.so.13": ["stand_ins/cublas.cc"],
    "libcublasLt.so.13": ["stand_ins/cublaslt.cc"],
    "libcuda.so.1": [
        "stand_ins/cuda.cc",
        "stand_ins/cuda_graphs.cc",
        "stand_ins/nvtx_tool.cc",
    ],
    "libcudnn.so.9": glob(["stand_ins/cudnn*.cc"]),
    "libcufft.so.12": ["stand_ins/cufft.cc"],
    "libcusolver.so.12": glob(["stand_ins/cusolver*.cc"]),
    "libnccl.so.2": ["stand_ins/nccl.cc"],
}

# All of them here, and in bare/ a machine with only the driver and NCCL.
filegroup(
    name = "libraries",
    srcs = STAND_INS.keys() + [
        ":bare",
        ":libsimgpu.so",
    ],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "headers",
    hdrs = glob(
        ["**/*.h"],
        exclude = ["test_gpu.h"],
    ),
    deps = [
        "//runtime/cuda/driver:opaque_floats",
        "//support",
    ],
)

# The state that the stand-ins share.
cc_binary(
    name = "libsimgpu.so",
    srcs = glob(
        ["**/*.cc"],
        exclude = [source for sources in STAND_INS.values() for source in sources] + ["*_test.cc"],
    ),
    copts = COPTS,
    linkopts = [
        "-Wl,-soname,libsimgpu.so",
        "-Wl,-z,defs",
        "-Wl,--version-script=$(location core.lds)",
    ],
    linkshared = True,
    deps = [
        "core.lds",
        ":headers",
    ],
)

# The process may hold the real libraries too, so these have sonames of their
# own and bind their calls to themselves.
[
    cc_binary(
        name = library,
        srcs = sources + [":libsimgpu.so"],
        copts = COPTS,
        linkopts = [
            "-Wl,-soname,simulated-" + library,
            "-Wl,-Bsymbolic",
            "-Wl,-z,defs",
            "-Wl,--version-script=$(location exports.lds)",
        ],
        linkshared = True,
        deps = [
            "exports.lds",
            ":headers",
            "@conda//:openblas",
        ],
    )
    for library, sources in STAND_INS.items()
]

BARE = [
    "libcuda.so.1",
    "libnccl.so.2",
    "libsimgpu.so",
]

genrule(
    name = "bare",
    srcs = BARE,
    outs = ["bare/" + library for library in BARE],
    cmd = "cp $(SRCS) $(RULEDIR)/bare",
)

core_test(
    name = "simgpu_test",
    srcs = glob(["*_test.cc"]) + ["test_gpu.h"],
    copts = HEADER_COPTS,
    data = [
        ":libraries",
        "@conda//:bin/ptxas",
    ],
    env = {"SIM_GPU_PTXAS": "$(rootpath @conda//:bin/ptxas)"},
    deps = [":headers"],
)
