load("@conda//:paths.bzl", "PREFIX")
load("//:layers.bzl", "layers_above")
load("//third_party:rules.bzl", "core_library", "folder_library", "proto_library")

package(default_visibility = layers_above())

folder_library(
    srcs = [":stubs"],
    exclude = ["link.h"],
    library = core_library,
    linkopts = [
        "-lgrpc++",
        "-lgrpc",
        "-lgpr",
    ],
    deps = [
        ":link",
        ":wire",
        "//mesh/discovery",
        "//runtime/distributed",
    ],
)

proto_library(
    name = "wire",
    src = "mesh.proto",
)

genrule(
    name = "stubs",
    srcs = ["mesh.proto"],
    outs = [
        "mesh.grpc.pb.cc",
        "mesh.grpc.pb.h",
    ],
    cmd = "$(location @conda//:bin/protoc) -I. --grpc_out=$(GENDIR) " +
          "--plugin=protoc-gen-grpc=%s/bin/grpc_cpp_plugin $<" % PREFIX,
    tools = ["@conda//:bin/protoc"],
)

cc_library(
    name = "link",
    hdrs = ["link.h"],
    deps = ["//support"],
)
