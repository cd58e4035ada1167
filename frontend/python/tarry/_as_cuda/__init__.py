"""tarry standing in for CUDA: what a program says of "cuda" is done on "tarry"."""

from __future__ import annotations

from tarry._as_cuda import (
    autocast,
    custom_ops,
    devices,
    distributed,
    dynamo,
    processes,
    serialization,
    tensor_types,
    tensors,
    torch_cuda,
)


def install() -> None:
    devices.install()
    tensors.install()
    tensor_types.install()
    autocast.install()
    custom_ops.install()
    dynamo.install()
    serialization.install()
    processes.install()
    torch_cuda.install()
    distributed.install()
