load("//passes:filecheck.bzl", "filecheck_test")
load("//third_party:rules.bzl", "mlir_library")

package(default_visibility = [
    "//codegen:__pkg__",
    "//passes:__subpackages__",
])

mlir_library(
    name = "analysis",
    srcs = ["analysis.cc"],
    hdrs = ["analysis.h"],
    deps = [
        "//ir",
        "//support",
    ],
)

mlir_library(
    name = "implicit",
    srcs = [
        "blocks.cc",
        "report.cc",
        "rewrite.cc",
        "scatters.cc",
        "scatters.h",
    ],
    hdrs = [
        "blocks.h",
        "report.h",
        "rewrite.h",
    ],
    deps = [
        ":analysis",
        "//passes",
    ],
)

filecheck_test(
    name = "implicit_test",
    srcs = glob(["*_test.mlir"]),
)
