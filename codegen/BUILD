load("//third_party:rules.bzl", "folder_library", "mlir_library", "mlir_test")

folder_library(
    library = mlir_library,
    deps = [
        "//codegen/backends",
        "//codegen/backends/cpu",
        "//codegen/backends/cuda",
        "//codegen/cache",
        "//codegen/direct",
        "//codegen/kernel/ir",
        "//codegen/program",
        "//ir",
        "//passes",
        "//passes/analysis",
        "//passes/fusion",
        "//passes/recompute",
        "//passes/sharding",
        "//runtime/format",
        "//support",
    ],
)

mlir_test(
    name = "codegen_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":codegen",
        "//codegen/kernel/lower",
        "//codegen/program",
        "//passes/fusion",
        "//runtime/format",
        "//support",
    ],
)
