load("//passes:filecheck.bzl", "filecheck_test")
load("//third_party:rules.bzl", "mlir_library")

mlir_library(
    name = "sharding",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "shard_pass.*",
            "sharding.h",
        ],
    ),
    hdrs = ["sharding.h"],
    visibility = [
        "//codegen:__pkg__",
        "//passes:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//ir",
        "//passes:graph_builder",
        "//passes/implicit:analysis",
        "//support",
    ],
)

mlir_library(
    name = "shard_pass",
    srcs = ["shard_pass.cc"],
    hdrs = ["shard_pass.h"],
    visibility = ["//passes:__pkg__"],
    deps = [":sharding"],
)

filecheck_test(
    name = "sharding_test",
    srcs = glob(["*_test.mlir"]),
)
