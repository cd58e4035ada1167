load("//third_party:rules.bzl", "core_test")

core_test(
    name = "readers_test",
    size = "small",
    srcs = [
        "model_file_test.cc",
        "mutate.h",
        "npy_test.cc",
    ],
    data = ["version1.tarry"],
    deps = [
        "//frontend/api:dlpack",
        "//frontend/export/run:npy",
        "//runtime/client",
    ],
)
