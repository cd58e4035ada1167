load("//third_party:rules.bzl", "core_library", "core_test", "folder_library")

folder_library(
    library = core_library,
    deps = [
        "//runtime/device",
        "//runtime/format",
        "//runtime/linalg",
        "//runtime/rows",
        "//support",
        "@conda//:dnnl",
    ],
)

core_test(
    name = "library_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [":library"],
)
