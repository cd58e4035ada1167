load("//third_party:rules.bzl", "mlir_library")

mlir_library(
    name = "sharding",
    hdrs = ["sharding.h"],
    visibility = [
        "//codegen:__pkg__",
        "//passes:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//ir",
        "//support",
    ],
)
