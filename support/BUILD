cc_library(
    name = "support",
    hdrs = glob(
        ["*.h"],
        exclude = ["build_id.h"],
    ),
    visibility = ["//visibility:public"],
    deps = ["@conda//:absl"],
)

cc_library(
    name = "build_id",
    hdrs = ["build_id.h"],
    linkopts = ["-Wl,--build-id=sha1"],
    visibility = ["//visibility:public"],
    deps = [":support"],
)
