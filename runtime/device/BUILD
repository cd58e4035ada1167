load("//third_party:rules.bzl", "core_library", "core_test", "folder_library")

folder_library(
    library = core_library,
    deps = [
        "//runtime/format",
        "//support",
        "//third_party/ducc",
    ],
)

core_test(
    name = "device_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [":device"],
)
