load("//third_party:rules.bzl", "core_library", "core_test", "folder_library")

folder_library(
    library = core_library,
    deps = [
        "//runtime/cpu/library",
        "//runtime/device",
        "//runtime/format",
        "//support",
        "@conda//:dnnl",
    ],
)

core_test(
    name = "convolution_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [":convolution"],
)
