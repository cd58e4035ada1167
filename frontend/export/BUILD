load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//codegen",
        "//codegen/program",
        "//frontend/api:export_api",
        "//frontend/bounds",
        "//frontend/compile",
        "//frontend/execute",
        "//frontend/planning",
        "//frontend/record",
        "//ir",
        "//passes/analysis",
        "//runtime/client",
        "//runtime/format",
        "//support",
    ],
)
