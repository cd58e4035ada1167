load("@conda//:paths.bzl", "SITE")
load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    exclude = [
        "libdevice.cc",
        "libdevice.h",
    ],
    library = mlir_library,
    deps = [
        ":libdevice",
        "//codegen/backends",
        "//codegen/kernel/emit",
        "//codegen/kernel/ir",
        "//ir",
        "//passes/analysis",
        "//runtime/format",
        "//support",
    ],
)

cc_library(
    name = "libdevice",
    srcs = ["libdevice.cc"],
    hdrs = ["libdevice.h"],
    additional_compiler_inputs = ["@conda//:libdevice.10.bc"],
    copts = ["-Wno-c23-extensions"],
    local_defines = ['LIBDEVICE_PATH=\\"%s/nvidia/cu13/nvvm/libdevice/libdevice.10.bc\\"' % SITE],
)
