load("//third_party:rules.bzl", "mlir_library", "mlir_test")

mlir_library(
    name = "arena",
    srcs = ["arena.cc"],
    hdrs = ["arena.h"],
    visibility = ["//codegen/direct:__pkg__"],
    deps = [
        "//runtime:executable",
        "//support",
    ],
)

mlir_library(
    name = "compiler",
    srcs = [
        "buffers.cc",
        "bundles.cc",
        "compiler.cc",
        "disk_cache.cc",
        "kernel_cache.cc",
        "lodging.cc",
        "notes.cc",
        "program.cc",
        "trace.cc",
    ],
    hdrs = [
        "buffers.h",
        "bundles.h",
        "compiler.h",
        "disk_cache.h",
        "kernel_cache.h",
        "lodging.h",
        "notes.h",
        "program.h",
        "trace.h",
    ],
    visibility = [
        "//frontend:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":arena",
        "//codegen/cpu:attention",
        "//codegen/cuda:attention",
        "//codegen/direct",
        "//codegen/kernel",
        "//codegen/kernel:fusion_code",
        "//ir",
        "//passes",
        "//passes/fusion",
        "//passes/implicit",
        "//passes/schedule",
        "//passes/sharding",
        "//runtime:executable",
        "//support",
        "//support:build_id",
    ],
)

mlir_test(
    name = "codegen_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":compiler",
        "//support",
    ],
)
