load("//third_party:rules.bzl", "folder_library", "mlir_library", "mlir_test")

folder_library(
    library = mlir_library,
    deps = [
        "//codegen/kernel/emit",
        "//codegen/program",
        "//support",
        "//support:build_id",
    ],
)

mlir_test(
    name = "cache_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [":cache"],
)
