load("//third_party:rules.bzl", "mlir_library")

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
