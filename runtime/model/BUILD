load("//third_party:rules.bzl", "core_library", "proto_library")

proto_library(
    name = "manifest",
    src = "model.proto",
    imports = {"//runtime:executable": "//runtime:executable.proto"},
)

core_library(
    name = "model",
    srcs = [
        "file.cc",
        "manifest.cc",
        "model.cc",
        "target.cc",
    ],
    hdrs = [
        "file.h",
        "manifest.h",
        "model.h",
        "target.h",
    ],
    visibility = [
        "//frontend:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":manifest",
        "//runtime",
        "//runtime:device",
        "//runtime/cpu",
        "//runtime/cuda",
        "//support",
    ],
)
