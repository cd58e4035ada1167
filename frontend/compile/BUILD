load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//codegen",
        "//codegen/direct",
        "//codegen/program",
        "//frontend/bounds",
        "//frontend/diagnostics",
        "//frontend/record",
        "//frontend/session",
        "//ir",
        "//passes/analysis",
        "//passes/bounds",
        "//passes/contractions",
        "//runtime/client",
        "//runtime/device",
        "//runtime/execute",
        "//runtime/format",
        "//support",
    ],
)
