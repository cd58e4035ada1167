load("//passes:filecheck.bzl", "filecheck_test")
load("//third_party:rules.bzl", "mlir_library")

mlir_library(
    name = "schedule",
    srcs = ["schedule.cc"],
    hdrs = [
        "schedule.h",
        "storage.h",
    ],
    visibility = [
        "//codegen:__pkg__",
        "//passes:__pkg__",
    ],
    deps = ["//ir"],
)

filecheck_test(
    name = "schedule_test",
    srcs = ["schedule.mlir"],
)
