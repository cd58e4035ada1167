load("//third_party:rules.bzl", "core_library", "proto_library")

proto_library(
    name = "executable",
    src = "executable.proto",
    visibility = ["//visibility:public"],
)

core_library(
    name = "runtime",
    hdrs = ["client.h"],
    visibility = [
        "//frontend:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":executable",
        "//support",
    ],
)
