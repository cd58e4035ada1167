load("@conda//:paths.bzl", "PREFIX")
load("//third_party:rules.bzl", "core_library", "core_test", "proto_library")

# What a process needs to decide whether to open the rest.
core_library(
    name = "cluster",
    srcs = ["cluster.cc"],
    hdrs = [
        "cluster.h",
        "member.h",
    ],
    visibility = ["//frontend:__pkg__"],
    deps = [
        "//runtime:mesh",
        "//support",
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

core_library(
    name = "mesh",
    srcs = [
        "coordinator.cc",
        "identity.cc",
        "member.cc",
        "route.cc",
        "token.cc",
        "transport.cc",
        ":stubs",
    ],
    hdrs = [
        "coordinator.h",
        "identity.h",
        "link.h",
        "route.h",
        "ticker.h",
        "token.h",
        "transport.h",
    ],
    linkopts = [
        "-lgrpc++",
        "-lgrpc",
        "-lgpr",
        "-lcrypto",
    ],
    deps = [
        ":cluster",
        ":wire",
    ],
)

core_library(
    name = "library",
    srcs = ["library.cc"],
    visibility = ["//frontend:__pkg__"],
    deps = [":mesh"],
    alwayslink = True,
)

core_test(
    name = "mesh_test",
    size = "small",
    srcs = ["mesh_test.cc"],
    deps = [":mesh"],
)

cc_binary(
    name = "barrier_benchmark",
    srcs = ["barrier_benchmark.cc"],
    deps = [":mesh"],
)
