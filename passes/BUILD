load("//third_party:rules.bzl", "mlir_library")

package(default_visibility = [
    "//codegen:__subpackages__",
    "//passes:__subpackages__",
    "//tests:__subpackages__",
])

exports_files(["filecheck.sh"])

mlir_library(
    name = "graph_builder",
    srcs = [
        "graph_builder.cc",
        "half_products.cc",
        "region.cc",
    ],
    hdrs = [
        "graph_builder.h",
        "half_products.h",
        "region.h",
    ],
    visibility = ["//:__subpackages__"],
    deps = ["//ir"],
)

mlir_library(
    name = "passes",
    srcs = [
        "arithmetic_rules.cc",
        "attention.cc",
        "collisions.cc",
        "expand.cc",
        "fold.cc",
        "fold.h",
        "layout.cc",
        "libraries.cc",
        "reshape.cc",
        "reshape.h",
        "shape_rules.cc",
        "simplify.cc",
        "slice_rules.cc",
    ],
    hdrs = [
        "attention.h",
        "collisions.h",
        "expand.h",
        "layout.h",
        "libraries.h",
        "rules.h",
        "simplify.h",
    ],
    deps = [
        ":graph_builder",
        "//ir",
        "//passes/implicit:analysis",
    ],
)

mlir_library(
    name = "tarry_opt_main",
    srcs = ["tarry_opt.cc"],
    deps = [
        ":passes",
        "//ir",
        "//ir:nesting",
        "//passes/fusion",
        "//passes/implicit",
        "//passes/schedule",
        "//passes/sharding:shard_pass",
    ],
    alwayslink = True,
)

# The first links faster; the second ships.
[
    cc_binary(
        name = name,
        tags = tags,
        visibility = ["//visibility:public"],
        deps = [
            ":tarry_opt_main",
            mlir,
        ],
    )
    for name, mlir, tags in [
        ("tarry-opt", "@conda//:mlir_shared", []),
        (
            "static/tarry-opt",
            "@conda//:mlir_static",
            ["manual"],
        ),
    ]
]
