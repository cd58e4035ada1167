# For lint. tests/packaging builds these against the wheel, and runs them.
cc_library(
    name = "examples",
    srcs = ["regression.cc"],
    deps = ["//frontend/api:installed_headers"],
)
