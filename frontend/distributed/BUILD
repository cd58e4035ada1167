load("//third_party:rules.bzl", "core_library", "folder_library")

folder_library(
    library = core_library,
    deps = [
        "//frontend/api",
        "//frontend/distributed/lockstep",
        "//frontend/distributed/ranks",
        "//frontend/execute",
        "//mesh/client:member",
        "//mesh/discovery:cluster",
        "//runtime/client",
        "//runtime/device",
        "//runtime/distributed",
        "//support",
        "//support:build_id",
    ],
)
