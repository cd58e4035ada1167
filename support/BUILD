load("//third_party:rules.bzl", "core_test", "proto_library")

package(default_visibility = ["//visibility:public"])

exports_files(["dtype.proto"])

proto_library(
    name = "dtype_proto",
    src = "dtype.proto",
)

cc_library(
    name = "support",
    hdrs = glob(
        ["*.h"],
        exclude = [
            "build_id.h",
            "dtype.h",
        ],
    ),
    deps = ["@conda//:absl"],
)

cc_library(
    name = "build_id",
    hdrs = ["build_id.h"],
    linkopts = ["-Wl,--build-id=sha1"],
    deps = [":support"],
)

cc_library(
    name = "dtype",
    hdrs = ["dtype.h"],
    deps = [":dtype_proto"],
)

core_test(
    name = "support_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [":support"],
)
