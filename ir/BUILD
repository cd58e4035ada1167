load("//third_party:rules.bzl", "mlir_library", "tablegen")

tablegen(
    name = "generated",
    src = "ops.td",
    outs = {
        "dialect.cc.inc": "-gen-dialect-defs",
        "dialect.h.inc": "-gen-dialect-decls",
        "enums.cc.inc": "-gen-enum-defs",
        "enums.h.inc": "-gen-enum-decls",
        "ops.cc.inc": "-gen-op-defs",
        "ops.h.inc": "-gen-op-decls",
    },
)

cc_library(
    name = "nesting",
    srcs = ["nesting.cc"],
    hdrs = ["nesting.h"],
    visibility = [
        "//frontend:__pkg__",
        "//passes:__pkg__",
    ],
    deps = ["//support"],
)

mlir_library(
    name = "ir",
    srcs = [
        "dialect.cc",
        "iteration_space.cc",
        "scalar_function.cc",
        "strided.cc",
        "verify.cc",
    ],
    hdrs = [
        "attention.h",
        "dialect.h",
        "graph.h",
        "iteration_space.h",
        "scalar_function.h",
        "strided.h",
        "wide_dot.h",
    ],
    textual_hdrs = [":generated"],
    visibility = [
        "//codegen:__subpackages__",
        "//frontend:__pkg__",
        "//passes:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//support"],
)
