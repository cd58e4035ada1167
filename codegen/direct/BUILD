load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//codegen/kernel/ir",
        "//codegen/program",
        "//ir",
        "//passes/analysis",
        "//runtime/format",
        "//support",
    ],
)
