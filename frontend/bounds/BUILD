load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//frontend/record",
        "//ir",
        "//passes/bounds",
        "//support",
    ],
)
