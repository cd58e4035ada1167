load("//third_party:rules.bzl", "core_library", "core_test", "folder_library")

# OpenBLAS is opened at run time, so only its headers are used.
folder_library(
    library = core_library,
    deps = [
        "//runtime/device",
        "//runtime/format",
        "//support",
    ],
)

core_test(
    name = "linalg_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [":linalg"],
)
