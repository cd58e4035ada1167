load("//third_party:rules.bzl", "filecheck_test", "folder_library", "mlir_library", "tablegen")

folder_library(
    library = mlir_library,
    textual_hdrs = [":generated"],
    deps = [
        "//support",
        "//support:dtype",
    ],
)

tablegen(
    name = "generated",
    src = "ops.td",
    outs = {
        "dialect.cc.inc": "-gen-dialect-defs",
        "dialect.h.inc": "-gen-dialect-decls",
        "enums.cc.inc": "-gen-enum-defs",
        "enums.h.inc": "-gen-enum-decls",
        "interfaces.cc.inc": "-gen-op-interface-defs",
        "interfaces.h.inc": "-gen-op-interface-decls",
        "ops.cc.inc": "-gen-op-defs",
        "ops.h.inc": "-gen-op-decls",
    },
)

filecheck_test(name = "ir_test")
