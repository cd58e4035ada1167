load("//third_party:rules.bzl", "filecheck_test", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//ir",
        "//passes/analysis",
        "//support",
    ],
)

filecheck_test(name = "bounds_test")
