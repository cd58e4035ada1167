load("//third_party:install.bzl", "installed_headers")
load("//third_party:rules.bzl", "core_library", "core_test", "mlir_library", "proto_library")

exports_files(["exports.lds"])

cc_library(
    name = "api",
    hdrs = ["api.h"],
    visibility = ["//visibility:public"],
)

[
    cc_library(
        name = name,
        hdrs = [name + ".h"],
        visibility = ["//visibility:public"],
        deps = [":api"],
    )
    for name in [
        "export_api",
        "model_api",
    ]
]

cc_library(
    name = "tensor",
    hdrs = ["tensor.h"],
    deps = [":api"],
)

installed_headers(
    name = "installed_headers",
    srcs = glob(["*api.h"]) + ["tensor.h"],
    visibility = ["//visibility:public"],
)

# What the C API needs with or without a compiler.
core_library(
    name = "dlpack",
    srcs = ["dlpack.cc"],
    hdrs = [
        "dlpack.h",
        "version.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":api",
        "//support",
    ],
)

core_library(
    name = "status",
    srcs = ["status.cc"],
    hdrs = ["status.h"],
    visibility = [":__subpackages__"],
    deps = [
        ":api",
        ":dlpack",
    ],
    alwayslink = True,
)

# Running .tarry files, which takes no compiler.
core_library(
    name = "model",
    srcs = ["model_api.cc"],
    visibility = [":__subpackages__"],
    deps = [
        ":dlpack",
        ":model_api",
        ":status",
        "//runtime/model",
    ],
    alwayslink = True,
)

# Recording: functions, lazy values and views.
core_library(
    name = "tape",
    srcs = [
        "function.cc",
        "graph.cc",
        "movement.cc",
        "tape.cc",
        "types.cc",
        "view.cc",
        "window.cc",
    ],
    hdrs = [
        "function.h",
        "graph.h",
        "movement.h",
        "tape.h",
        "types.h",
        "view.h",
        "window.h",
    ],
    deps = [
        ":api",
        "//runtime",
        "//support",
    ],
)

core_library(
    name = "journal",
    srcs = ["journal.cc"],
    hdrs = ["journal.h"],
    deps = ["//support"],
)

core_library(
    name = "profile",
    srcs = [
        "activity.cc",
        "profile.cc",
        "trace_file.cc",
        "trace_file.h",
    ],
    hdrs = [
        "activity.h",
        "profile.h",
    ],
    deps = [
        ":journal",
        ":tape",
    ],
)

core_library(
    name = "session",
    srcs = ["session.cc"],
    hdrs = ["session.h"],
    deps = [
        ":api",
        ":profile",
        "//runtime",
    ],
)

# From a graph to its executable.
mlir_library(
    name = "cache",
    srcs = [
        "cache.cc",
        "changes.cc",
        "direct.cc",
        "keeper.cc",
        "lowering.cc",
        "settings.cc",
    ],
    hdrs = [
        "cache.h",
        "changes.h",
        "direct.h",
        "keeper.h",
        "lowering.h",
        "settings.h",
    ],
    deps = [
        ":journal",
        ":session",
        ":tape",
        "//codegen:compiler",
        "//ir",
        "//passes:graph_builder",
    ],
)

proto_library(
    name = "stop",
    src = "lockstep/stop.proto",
)

# Keeping the processes of a mesh in step.
core_library(
    name = "lockstep",
    srcs = glob(["lockstep/*.cc"]) + ["membership.cc"],
    hdrs = glob(["lockstep/*.h"]) + ["membership.h"],
    deps = [
        ":journal",
        ":session",
        ":stop",
        ":tape",
        "//mesh:cluster",
        "//support:build_id",
    ],
)

# The collectives that ranks call themselves.
core_library(
    name = "ranks",
    srcs = glob(["ranks/*.cc"]),
    hdrs = glob(["ranks/*.h"]),
    deps = [":tape"],
)

core_library(
    name = "capture",
    srcs = [
        "export/capture.cc",
        "export/repetition.cc",
    ],
    hdrs = [
        "export/capture.h",
        "export/repetition.h",
    ],
    deps = [
        ":export_api",
        ":tape",
    ],
)

# Cutting, running and recovering.
core_library(
    name = "engine",
    srcs = [
        "cut_policy.cc",
        "engine.cc",
        "engine_export.cc",
        "engine_mesh.cc",
        "engine_ranks.cc",
        "executor.cc",
        "executor_mesh.cc",
        "executor_ranks.cc",
        "forecast.cc",
        "rollback.cc",
        "step_log.cc",
    ],
    hdrs = [
        "cut_policy.h",
        "engine.h",
        "executor.h",
        "forecast.h",
        "rollback.h",
        "step_log.h",
        "the_engine.h",
    ],
    deps = [
        ":cache",
        ":capture",
        ":journal",
        ":lockstep",
        ":ranks",
        ":session",
        ":status",
        ":tape",
    ],
)

# Writing .tarry files.
mlir_library(
    name = "export",
    srcs = [
        "export/api.cc",
        "export/compile.cc",
        "export/compile.h",
        "export/inspect.cc",
        "export/inspect.h",
        "export/parse.cc",
        "export/parse.h",
    ],
    deps = [
        ":engine",
        "//ir:nesting",
        "//runtime/model",
    ],
    alwayslink = True,
)

mlir_library(
    name = "frontend",
    srcs = ["api.cc"],
    deps = [
        ":api",
        ":dlpack",
        ":engine",
    ],
    alwayslink = True,
)

# All of the C API.
cc_library(
    name = "whole",
    visibility = ["//tests/kit:__pkg__"],
    deps = [
        ":export",
        ":frontend",
        ":model",
    ],
)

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
        deps = [
            ":whole",
            mlir,
        ],
    )
    for name, mlir, exports, tags in [
        ("libtarry.so", "@conda//:mlir_shared", "exports_shared_mlir.lds", []),
        (
            "static/libtarry.so",
            "@conda//:mlir_static",
            "exports.lds",
            ["manual"],
        ),
    ]
]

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
    deps = [":model"],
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
    deps = ["//mesh:library"],
)

core_test(
    name = "frontend_test",
    srcs = [
        "engine_test.cc",
        "executor_test.cc",
        "test_util.cc",
        "test_util.h",
        "view_test.cc",
    ],
    env = {"TARRY_VERIFY": "1"},
    deps = [
        ":api",
        ":engine",
        ":frontend",
        ":tape",
        "@conda//:mlir_shared",
    ],
)

core_test(
    name = "tensor_test",
    srcs = ["tensor_test.cc"],
    env = {
        "CPU_NUM_DEVICES": "2",
        "TARRY_SHARDING": "always",
    },
    deps = [
        ":dlpack",
        ":frontend",
        ":tensor",
        "@conda//:mlir_shared",
    ],
)
