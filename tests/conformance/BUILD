load("//third_party:rules.bzl", "mlir_library")

# The tests without a main. The environment chooses their devices.
mlir_library(
    name = "suite",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//codegen",
        "//ir",
        "//passes",
        "//runtime/client",
        "//support",
    ],
    alwayslink = True,
)

cc_binary(
    name = "conformance",
    testonly = True,
    deps = [
        ":suite",
        "@conda//:gtest_main",
        "@conda//:mlir_shared",
    ],
)

[
    sh_test(
        name = name,
        srcs = [":conformance"],
        env = {"CPU_NUM_DEVICES": count},
    )
    for name, count in [
        ("cpu_test", "1"),
        ("three_cpus_test", "3"),
    ]
]

[
    sh_test(
        name = name,
        srcs = [":conformance"],
        args = ["--gtest_filter=-GraphPassTest.*"],
        data = ["//tests/simgpu:libraries"] + (["@conda//:bin/ptxas"] if assemble else []),
        env = {
            "GPU_NUM_DEVICES": count,
            "SIM_GPU_COUNT": count,
            "SIM_GPU_PTXAS": "$(rootpath @conda//:bin/ptxas)" if assemble else "",
            "TARRY_CUDA_LIBRARY_DIR": "/proc/self/cwd/tests/" + libraries,
        },
    )
    for name, count, libraries, assemble in [
        ("gpu_test", "1", "simgpu", False),
        ("bare_gpu_test", "1", "simgpu/bare", True),
        ("four_gpus_test", "4", "simgpu", False),
    ]
]
