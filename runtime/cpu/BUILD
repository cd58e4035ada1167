load("//third_party:rules.bzl", "core_library")

core_library(
    name = "cpu",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:__subpackages__"],
    deps = [
        "//runtime:device",
        "//runtime:executable",
        "//support",
        "@conda//:dnnl",
    ],
)

filegroup(
    name = "tests",
    srcs = glob(["*_test.cc"]),
    visibility = ["//runtime:__pkg__"],
)
