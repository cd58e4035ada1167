load("//:layers.bzl", "layers_above")
load("//third_party:rules.bzl", "core_library", "folder_library")

package(default_visibility = layers_above())

folder_library(
    exclude = [
        "cluster.cc",
        "cluster.h",
    ],
    library = core_library,
    linkopts = ["-lcrypto"],
    deps = [
        ":cluster",
        "//support",
    ],
)

# What a process needs to decide whether to open the rest.
core_library(
    name = "cluster",
    srcs = ["cluster.cc"],
    hdrs = ["cluster.h"],
    deps = ["//support"],
)
