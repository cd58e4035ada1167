"""tarry standing in for CUDA: what a program says of "cuda" is done on "tarry"."""

from __future__ import annotations

from tarry._as_cuda import autocast, devices, distributed, serialization, tensors, torch_cuda


def install() -> None:
    for module in (devices, tensors, autocast, serialization, torch_cuda, distributed):
        module.install()
