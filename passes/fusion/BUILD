load("//passes:filecheck.bzl", "filecheck_test")
load("//third_party:rules.bzl", "mlir_library")

mlir_library(
    name = "fusion",
    srcs = [
        "access.cc",
        "access.h",
        "fusion.cc",
        "groups.cc",
        "groups.h",
        "lifetimes.cc",
        "lifetimes.h",
        "ordered_dag.cc",
        "ordered_dag.h",
        "plan.cc",
        "plan.h",
        "roots.cc",
        "roots.h",
    ],
    hdrs = ["fusion.h"],
    visibility = [
        "//codegen:__subpackages__",
        "//passes:__subpackages__",
    ],
    deps = [
        "//ir",
        "//passes/implicit:analysis",
    ],
)

filecheck_test(
    name = "fusion_test",
    srcs = ["fusion_test.mlir"],
)
