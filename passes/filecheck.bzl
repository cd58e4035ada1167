"""Tests that run tarry-opt as their `// RUN:` lines say."""

def filecheck_test(name, srcs, **kwargs):
    """Runs each `// RUN:` line of `srcs` in a shell, with `%s` as the file.

    Args:
      name: The test's name.
      srcs: .mlir files, whose lines may call `tarry-opt` and `FileCheck`.
      **kwargs: For the sh_test.
    """
    tools = ["//passes:tarry-opt", "@conda//:bin/FileCheck"]
    native.sh_test(
        name = name,
        size = "small",
        srcs = ["//passes:filecheck.sh"],
        args = ["$(rootpath %s)" % file for file in tools + srcs],
        data = tools + srcs,
        **kwargs
    )
