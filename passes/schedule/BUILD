load("//third_party:rules.bzl", "filecheck_test", "folder_library", "mlir_library", "mlir_test")

folder_library(
    library = mlir_library,
    deps = [
        "//ir",
        "//passes/analysis",
        "//support",
    ],
)

filecheck_test(name = "schedule_test")

mlir_test(
    name = "search_test",
    size = "small",
    srcs = ["search_test.cc"],
    deps = [":schedule"],
)
