load("//passes:filecheck.bzl", "filecheck_test")

filecheck_test(
    name = "passes_test",
    srcs = glob(["*.mlir"]),
)
