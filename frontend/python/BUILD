# The native libraries that the package loads. Its Python source needs no building.
filegroup(
    name = "package",
    srcs = [
        "//frontend:libtarry.so",
        "//frontend:libtarry_mesh.so",
        "//frontend:libtarry_runtime.so",
        "//frontend/run:tarry-run",
        "//frontend/torch:libtarry_torch.so",
        "//passes:tarry-opt",
    ],
    visibility = ["//visibility:public"],
)
