load("//:layers.bzl", "layers_above")
load("//third_party:rules.bzl", "core_library", "core_test", "folder_library")

package(default_visibility = layers_above())

folder_library(
    exclude = [
        "barrier_benchmark.cc",
        "library.cc",
        "member.h",
    ],
    library = core_library,
    deps = [
        ":member",
        "//mesh/discovery",
        "//mesh/service",
        "//support",
    ],
)

# The interface alone, which brings no gRPC with it.
cc_library(
    name = "member",
    hdrs = ["member.h"],
    deps = [
        "//mesh/discovery:cluster",
        "//mesh/service:link",
        "//runtime/distributed",
    ],
)

core_library(
    name = "library",
    srcs = ["library.cc"],
    deps = [":client"],
    alwayslink = True,
)

cc_binary(
    name = "barrier_benchmark",
    srcs = ["barrier_benchmark.cc"],
    deps = [":client"],
)

core_test(
    name = "client_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":client",
        "//mesh/discovery",
        "//mesh/service",
    ],
)
