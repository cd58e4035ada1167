load("//third_party:rules.bzl", "core_library")

core_library(
    name = "npy",
    srcs = ["npy.cc"],
    hdrs = ["npy.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//support"],
)

core_library(
    name = "main",
    srcs = ["main.cc"],
    deps = [
        ":npy",
        "//frontend/api:dlpack",
        "//frontend/api:model",
        "//support",
    ],
)

cc_binary(
    name = "tarry-run",
    visibility = ["//visibility:public"],
    deps = [":main"],
)
