load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//passes/analysis",
        "//passes/contractions",
        "//passes/fusion",
        "//passes/recompute",
        "//passes/schedule",
        "//passes/sharding",
        "//passes/simplify",
        "//support",
    ],
)
