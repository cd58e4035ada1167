cc_library(
    name = "support",
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = ["@conda//:absl"],
)
