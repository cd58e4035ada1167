load("//third_party:rules.bzl", "folder_library", "mlir_library")

folder_library(
    library = mlir_library,
    deps = [
        "//codegen",
        "//codegen/program",
        "//ir",
        "//passes",
        "//passes/schedule",
        "//passes/sharding",
        "//support",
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
            ":opt",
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
