exports_files(["filecheck.sh"])

# Its symbols come from clang-tidy, which loads it.
cc_binary(
    name = "tidy_scope.so",
    srcs = ["tidy_scope.cc"],
    linkshared = True,
)
