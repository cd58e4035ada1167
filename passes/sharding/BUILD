load("//third_party:rules.bzl", "filecheck_test", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//ir",
        "//passes/analysis",
        "//passes/contractions",
        "//passes/simplify",
        "//support",
    ],
)

filecheck_test(name = "sharding_test")
