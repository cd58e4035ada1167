workspace(name = "tarry")

# Bazel's built-in WORKSPACE suffix would download these or what they load.
[
    local_repository(
        name = name,
        path = "third_party/standin",
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_python",
    ]
]

load("//third_party:conda.bzl", "conda_repository")

conda_repository(name = "conda")

register_toolchains("@conda//:toolchain")
