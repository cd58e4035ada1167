# .bazelrc links one of these into each test program, in the slot of a custom allocator, which no shared library gets.

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "options",
    srcs = ["options.cc"],
    linkopts = ["-fsanitize-link-c++-runtime"],
    alwayslink = True,
)

cc_library(
    name = "address",
    linkopts = ["-fsanitize=address,undefined"],
    deps = [":options"],
)

cc_library(
    name = "thread",
    srcs = [
        "abseil_locks.cc",
        "grpc_calls.cc",
        "original.h",
    ],
    linkopts = ["-fsanitize=thread"],
    deps = [
        ":options",
        "@conda//:absl",
    ],
    alwayslink = True,
)
