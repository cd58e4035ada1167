load("@conda//:paths.bzl", "SITE")
load("//third_party:rules.bzl", "mlir_library")

cc_library(
    name = "libdevice",
    srcs = ["libdevice.cc"],
    hdrs = ["libdevice.h"],
    additional_compiler_inputs = ["@conda//:libdevice.10.bc"],
    copts = ["-Wno-c23-extensions"],
    local_defines = ['LIBDEVICE_PATH=\\"%s/nvidia/cu13/nvvm/libdevice/libdevice.10.bc\\"' % SITE],
)

mlir_library(
    name = "ptx",
    srcs = ["ptx.cc"],
    hdrs = ["ptx.h"],
    deps = [
        ":libdevice",
        "//codegen/kernel",
        "//codegen/kernel:emitter",
    ],
)

mlir_library(
    name = "attention",
    srcs = [
        "attention.cc",
        "attention_emitter.cc",
        "attention_emitter.h",
        "tiles.cc",
        "tiles.h",
    ],
    hdrs = ["attention.h"],
    visibility = ["//codegen:__pkg__"],
    deps = [
        ":ptx",
        "//codegen/kernel",
        "//codegen/kernel:fusion_code",
        "//ir",
        "//support",
    ],
)

mlir_library(
    name = "cuda",
    srcs = [
        "emitter.cc",
        "emitter.h",
        "schedule.cc",
        "turning.cc",
        "turning.h",
        "vectors.cc",
        "vectors.h",
    ],
    hdrs = ["schedule.h"],
    visibility = ["//codegen/kernel:__pkg__"],
    deps = [
        ":ptx",
        "//codegen/kernel",
        "//codegen/kernel:emitter",
    ],
)
