"""`torch.cuda.comm`, on which `scatter`, `replicate` and `gather` of `nn.parallel` are built.

Every index names the one device, so these only split, copy, add and join.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import _functions, comm

from tarry._core.patching import adapt
from tarry._integrations import streams


def _check_one_of(devices: Any, out: Any) -> None:
    if (devices is None) == (out is None):
        raise RuntimeError(f"Exactly one of 'devices' and 'out' must be specified, but got {devices=} and {out=}")


def _broadcast(_: Any, tensor: Tensor, devices: Any = None, *, out: Any = None) -> tuple[Tensor, ...]:
    _check_one_of(devices, out)
    if out is not None:
        return tuple(target.copy_(tensor) for target in out)
    return tuple(tensor.to("tarry", copy=index > 0) for index in range(len(devices)))


def _broadcast_coalesced(_: Any, tensors: Sequence[Tensor], devices: Any, buffer_size: int = 0) -> list[list[Tensor]]:
    reals = [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in tensors]
    return [[tensor.to("tarry", copy=index > 0) for tensor in reals] for index in range(len(devices))]


def _reduce_add(_: Any, inputs: Sequence[Tensor], destination: Any = None) -> Tensor:
    for index, tensor in enumerate(inputs):
        if tensor.shape != inputs[0].shape:
            raise ValueError(f"input {index} has invalid size: got {tensor.shape}, but expected {inputs[0].shape}")
    return functools.reduce(torch.add, inputs)


def _reduce_add_coalesced(_: Any, inputs: Any, destination: Any = None, buffer_size: int = 0) -> tuple[Tensor, ...]:
    return tuple(comm.reduce_add(tensors) for tensors in zip(*inputs, strict=True))


def _scatter(
    _: Any,
    tensor: Tensor,
    devices: Any = None,
    chunk_sizes: Any = None,
    dim: int = 0,
    streams: Any = None,
    *,
    out: Any = None,
) -> tuple[Tensor, ...]:
    _check_one_of(devices, out)
    whole = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).to("tarry")
    if out is not None:
        parts = whole.split([target.shape[dim] for target in out], dim)
        return tuple(target.copy_(part) for target, part in zip(out, parts, strict=True))
    parts = whole.chunk(len(devices), dim) if chunk_sizes is None else whole.split(list(chunk_sizes), dim)
    return tuple(part.clone() for part in parts)


def _gather(_: Any, tensors: Sequence[Tensor], dim: int = 0, destination: Any = None, *, out: Any = None) -> Tensor:
    joined = torch.cat([torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in tensors], dim)
    if out is not None:
        return out.copy_(joined)
    return joined.cpu() if destination == -1 or str(destination) == "cpu" else joined


def install() -> None:
    adapt(comm, "broadcast", _broadcast)
    adapt(comm, "broadcast_coalesced", _broadcast_coalesced)
    adapt(comm, "reduce_add", _reduce_add)
    adapt(comm, "reduce_add_coalesced", _reduce_add_coalesced)
    adapt(comm, "scatter", _scatter)
    adapt(comm, "gather", _gather)
    _functions._get_stream = streams.current_stream
