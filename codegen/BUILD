load("//third_party:rules.bzl", "mlir_library", "mlir_test")

mlir_library(
    name = "compiler",
    srcs = [
        "arena.cc",
        "buffers.cc",
        "compiler.cc",
        "disk_cache.cc",
        "kernel_cache.cc",
        "program.cc",
        "trace.cc",
    ],
    hdrs = [
        "arena.h",
        "buffers.h",
        "compiler.h",
        "disk_cache.h",
        "kernel_cache.h",
        "program.h",
        "trace.h",
    ],
    # The disk cache tells builds apart by this.
    linkopts = ["-Wl,--build-id=sha1"],
    visibility = [
        "//frontend:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//codegen/kernel:fusion_code",
        "//ir",
        "//passes",
        "//passes/fusion",
        "//passes/schedule",
        "//passes/sharding",
        "//runtime:executable",
        "//support",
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
