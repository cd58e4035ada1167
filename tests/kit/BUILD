load("//third_party:rules.bzl", "core_library")

package(default_testonly = True)

core_library(
    name = "conformance_main",
    srcs = ["conformance_main.cc"],
    alwayslink = True,
)

# The library that ships plus the conformance suite: the kit has room for one LLVM.
cc_binary(
    name = "libtarry.so",
    additional_linker_inputs = ["//frontend:exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location //frontend:exports.lds)",
        "-Wl,-soname,libtarry.so",
        "-Wl,-z,defs",
        "-lgmock",
        "-lgtest",
    ],
    linkshared = True,
    tags = ["manual"],
    deps = [
        ":conformance_main",
        "//codegen/opt",
        "//frontend/library",
        "//tests/conformance:suite",
        "@conda//:mlir_static",
    ],
)
