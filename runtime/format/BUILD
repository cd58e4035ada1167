load("//third_party:rules.bzl", "core_library", "folder_library", "proto_library")

folder_library(
    library = core_library,
    deps = [
        ":executable_proto",
        ":format1_proto",
        ":model_proto",
        "//support",
        "//support:dtype",
    ],
)

proto_library(
    name = "executable_proto",
    src = "executable.proto",
    imports = {"//support:dtype_proto": "//support:dtype.proto"},
)

proto_library(
    name = "model_proto",
    src = "model.proto",
    imports = {
        "//support:dtype_proto": "//support:dtype.proto",
        ":executable_proto": "executable.proto",
    },
)

proto_library(
    name = "format1_proto",
    src = "format1.proto",
    imports = {
        "//support:dtype_proto": "//support:dtype.proto",
        ":executable_proto": "executable.proto",
        ":model_proto": "model.proto",
    },
)
