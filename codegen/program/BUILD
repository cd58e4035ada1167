load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//codegen/backends",
        "//codegen/kernel/ir",
        "//codegen/kernel/lower",
        "//codegen/memory",
        "//ir",
        "//passes/analysis",
        "//passes/schedule",
        "//runtime/format",
        "//support",
    ],
)
