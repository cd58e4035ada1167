"""tarry standing in for CUDA: what a program says of "cuda" is done on "tarry"."""

from __future__ import annotations

from tarry._as_cuda import (
    autocast,
    custom_ops,
    devices,
    distributed,
    dynamo,
    serialization,
    tensor_types,
    tensors,
    torch_cuda,
)


def install() -> None:
    for module in (
        devices,
        tensors,
        tensor_types,
        autocast,
        custom_ops,
        dynamo,
        serialization,
        torch_cuda,
        distributed,
    ):
        module.install()
