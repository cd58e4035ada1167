cc_library(
    name = "api",
    hdrs = ["api.h"],
    visibility = ["//visibility:public"],
)
