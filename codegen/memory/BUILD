load("//third_party:rules.bzl", "folder_library", "mlir_library", "mlir_test")

folder_library(
    library = mlir_library,
    deps = [
        "//passes/analysis",
        "//runtime/format",
        "//support",
    ],
)

mlir_test(
    name = "memory_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":memory",
        "//runtime/format",
        "//support",
    ],
)
