load("//third_party:rules.bzl", "mlir_library")

mlir_library(
    name = "attention",
    srcs = ["attention.cc"],
    hdrs = ["attention.h"],
    visibility = ["//codegen:__pkg__"],
    deps = [
        "//ir",
        "//runtime:executable",
    ],
)

mlir_library(
    name = "cpu",
    srcs = [
        "emitter.cc",
        "emitter.h",
        "exponential.cc",
        "exponential.h",
        "schedule.cc",
    ],
    hdrs = ["schedule.h"],
    visibility = ["//codegen/kernel:__pkg__"],
    deps = [
        "//codegen/kernel",
        "//codegen/kernel:emitter",
    ],
)
