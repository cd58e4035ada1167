# For lint. tests/install builds these against the wheel, and runs them.
cc_library(
    name = "examples",
    srcs = ["regression.cc"],
    deps = ["//frontend:installed_headers"],
)
