load("//third_party:rules.bzl", "mlir_library")

mlir_library(
    name = "compiler",
    hdrs = ["compiler.h"],
    visibility = [
        "//frontend:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//ir",
        "//runtime:executable",
    ],
)
