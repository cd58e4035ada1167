load("//third_party:rules.bzl", "mlir_library", "mlir_test")

package(default_visibility = ["//codegen:__subpackages__"])

mlir_library(
    name = "kernel",
    srcs = [
        "axes.cc",
        "axes.h",
        "evaluator.cc",
        "evaluator.h",
        "expressions.cc",
        "expressions.h",
        "kernel.cc",
        "lanes.cc",
        "lowering.cc",
        "pairs.cc",
        "summation.cc",
        "transforms.cc",
    ],
    hdrs = [
        "backend.h",
        "kernel.h",
        "lanes.h",
        "lowering.h",
        "pairs.h",
        "summation.h",
        "transforms.h",
    ],
    deps = [
        "//ir",
        "//runtime:executable",
    ],
)

mlir_library(
    name = "emitter",
    srcs = [
        "arithmetic.cc",
        "emitter.cc",
        "emitter_memory.cc",
        "llvm_pipeline.cc",
        "to_llvm.cc",
        "to_llvm.h",
    ],
    hdrs = [
        "arithmetic.h",
        "emitter.h",
        "llvm_pipeline.h",
    ],
    deps = [":kernel"],
)

mlir_library(
    name = "fusion_code",
    srcs = [
        "fusion_code.cc",
        "size_history.cc",
        "work.cc",
        "work.h",
    ],
    hdrs = [
        "fusion_code.h",
        "size_history.h",
    ],
    visibility = [
        "//codegen:__subpackages__",
        "//passes:__subpackages__",
    ],
    deps = [
        ":kernel",
        "//codegen/cpu",
        "//codegen/cuda",
    ],
)

mlir_test(
    name = "fusion_code_test",
    srcs = ["fusion_code_test.cc"],
    deps = [
        ":fusion_code",
        ":kernel",
        "//passes/fusion",
    ],
)
