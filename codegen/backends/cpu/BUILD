load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//codegen/backends",
        "//codegen/kernel/emit",
        "//codegen/kernel/ir",
        "//ir",
        "//support",
    ],
)
