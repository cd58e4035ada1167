load("//third_party:rules.bzl", "mlir_library")

package(default_visibility = [
    "//codegen:__subpackages__",
    "//passes:__subpackages__",
    "//tests:__subpackages__",
])

exports_files(["filecheck.sh"])

mlir_library(
    name = "passes",
    srcs = [
        "expand.cc",
        "layout.cc",
        "simplify.cc",
    ],
    hdrs = [
        "expand.h",
        "layout.h",
        "simplify.h",
    ],
    deps = [
        "//ir",
        "//support",
    ],
)

mlir_library(
    name = "tarry_opt_main",
    srcs = ["tarry_opt.cc"],
    deps = [
        ":passes",
        "//ir",
    ],
    alwayslink = True,
)

cc_binary(
    name = "tarry-opt",
    deps = [
        ":tarry_opt_main",
        "@conda//:mlir_shared",
    ],
)
