load("//third_party:rules.bzl", "mlir_library")

mlir_library(
    name = "direct",
    srcs = [
        "attention.cc",
        "builder.cc",
        "calls.cc",
        "nest.cc",
    ],
    hdrs = [
        "builder.h",
        "calls.h",
        "nest.h",
    ],
    visibility = ["//codegen:__pkg__"],
    deps = [
        "//codegen:arena",
        "//codegen/kernel",
        "//codegen/kernel:fusion_code",
        "//ir",
        "//runtime:executable",
        "//support",
    ],
)
