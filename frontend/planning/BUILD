load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//codegen",
        "//codegen/program",
        "//frontend/compile",
        "//frontend/diagnostics",
        "//frontend/record",
        "//runtime/client",
        "//runtime/format",
        "//support",
    ],
)
