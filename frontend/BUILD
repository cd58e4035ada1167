exports_files(["exports.lds"])

# The first links faster; the second ships.
[
    cc_binary(
        name = name,
        additional_linker_inputs = [exports],
        linkopts = [
            "-Wl,--version-script=$(location %s)" % exports,
            "-Wl,-soname,libtarry.so",
            "-Wl,-z,defs",
        ],
        linkshared = True,
        tags = tags,
        visibility = ["//visibility:public"],
        deps = ["//frontend/library"] + deps,
    )
    for name, deps, exports, tags in [
        (
            "libtarry.so",
            ["@conda//:mlir_shared"],
            "exports_shared_mlir.lds",
            [],
        ),
        (
            "static/libtarry.so",
            [
                "//codegen/opt",
                "@conda//:mlir_static",
            ],
            "exports.lds",
            ["manual"],
        ),
    ]
]

cc_binary(
    name = "static/tarry-opt",
    srcs = [
        ":static/libtarry.so",
        "//codegen/opt:main.cc",
    ],
    tags = ["manual"],
    visibility = ["//visibility:public"],
)

# For programs that only run .tarry files.
cc_binary(
    name = "libtarry_runtime.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-soname,libtarry_runtime.so",
        "-Wl,-z,defs",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = ["//frontend/api:model"],
)

# Apart, so that only a process in a mesh loads gRPC.
cc_binary(
    name = "libtarry_mesh.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-z,defs",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = ["//mesh/client:library"],
)
