load("//third_party:rules.bzl", "core_test", "mlir_library")

# The implementation of the C API.
mlir_library(
    name = "library",
    srcs = [
        "api.cc",
        "device_api.cc",
        "diagnostics_api.cc",
        "export_api.cc",
        "launch_api.cc",
        "memory_api.cc",
        "placement_api.cc",
        "process.h",
    ],
    visibility = [
        "//frontend:__pkg__",
        "//tests/kit:__pkg__",
    ],
    deps = [
        "//frontend/api:device_api",
        "//frontend/api:dlpack",
        "//frontend/api:model",
        "//frontend/api:placement_api",
        "//frontend/distributed",
        "//frontend/execute",
        "//frontend/export",
        "//frontend/interop",
    ],
    alwayslink = True,
)

core_test(
    name = "frontend_test",
    srcs = [
        "engine_test.cc",
        "executor_test.cc",
        "test_util.cc",
        "test_util.h",
        "view_test.cc",
    ],
    env = {
        "TARRY_BACKGROUND": "never",
        "TARRY_VERIFY": "1",
    },
    deps = [
        ":library",
        "//frontend/execute",
        "@conda//:mlir_shared",
    ],
)

core_test(
    name = "tensor_test",
    srcs = ["tensor_test.cc"],
    env = {
        "CPU_NUM_DEVICES": "2",
        "TARRY_BACKGROUND": "never",
        "TARRY_SHARDING": "always",
    },
    deps = [
        ":library",
        "//frontend/api:dlpack",
        "//frontend/api:tensor",
        "@conda//:mlir_shared",
    ],
)
