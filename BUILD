# layers.bzl orders the packages, and their visibility enforces that order.
