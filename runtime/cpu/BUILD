load("//third_party:rules.bzl", "core_library", "folder_library")

folder_library(
    library = core_library,
    deps = [
        "//runtime/cpu/collectives",
        "//runtime/cpu/convolution",
        "//runtime/cpu/library",
        "//runtime/device",
        "//runtime/distributed",
        "//runtime/format",
        "//support",
    ],
)
