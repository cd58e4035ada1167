# The native libraries that the package loads. Its Python source needs no building.
filegroup(
    name = "package",
    srcs = [
        "//codegen/opt:tarry-opt",
        "//frontend:libtarry.so",
        "//frontend:libtarry_mesh.so",
        "//frontend:libtarry_runtime.so",
        "//frontend/export/run:tarry-run",
        "//frontend/torch:shim",
    ],
    visibility = ["//visibility:public"],
)
