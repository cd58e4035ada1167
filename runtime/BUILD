load("//third_party:rules.bzl", "core_library", "proto_library")

proto_library(
    name = "executable",
    src = "executable.proto",
    visibility = ["//visibility:public"],
)

# What each kind of device builds on.
core_library(
    name = "device",
    srcs = [
        "allocator.cc",
        "region.cc",
        "threads.cc",
    ],
    hdrs = [
        "allocator.h",
        "device.h",
        "matrix.h",
        "region.h",
        "threads.h",
    ],
    visibility = [":__subpackages__"],
    deps = [
        ":executable",
        "//support",
    ],
)

core_library(
    name = "runtime",
    srcs = [
        "calibrate.cc",
        "calibrate.h",
        "client.cc",
        "completion.cc",
        "completion.h",
        "options.cc",
        "program.cc",
        "program.h",
        "validate.cc",
        "validate.h",
        "worker.cc",
        "worker.h",
    ],
    hdrs = ["client.h"],
    visibility = [
        "//frontend:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":device",
        ":executable",
        "//runtime/cpu",
        "//runtime/cuda",
        "//support",
    ],
)
