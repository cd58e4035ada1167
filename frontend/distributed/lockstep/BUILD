load("//third_party:rules.bzl", "core_library", "folder_library", "proto_library")

folder_library(
    library = core_library,
    deps = [
        ":messages",
        "//frontend/compile",
        "//frontend/diagnostics",
        "//frontend/execute",
        "//frontend/record",
        "//frontend/session",
        "//mesh/client:member",
        "//runtime/client",
        "//runtime/distributed",
        "//support",
    ],
)

proto_library(
    name = "messages",
    src = "messages.proto",
)
