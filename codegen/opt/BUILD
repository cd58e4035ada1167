load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    exclude = ["main.cc"],
    library = mlir_library,
    deps = [
        "//codegen",
        "//codegen/backends",
        "//codegen/program",
        "//ir",
        "//passes",
        "//passes/bounds",
        "//passes/schedule",
        "//passes/sharding",
        "//support",
    ],
    alwayslink = True,
)

exports_files(["main.cc"])

# The one that ships is //frontend:static/tarry-opt.
cc_binary(
    name = "tarry-opt",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":opt",
        "@conda//:mlir_shared",
    ],
)
