"""Tensors that `multiprocessing` sends to another process, as arguments or through queues and pools.

CUDA would share their memory. tarry's tensors have no fixed memory to share, so the other process gets a copy. Where
the program has asked for sharing, as Hogwild training does, a copy would lose its updates, and sending is refused.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from tarry._as_cuda import devices
from tarry._core.patching import on_tarry, wrap

_MUST_BE_SHARED = "_tarry_must_be_shared"


def _share_memory(original: Callable[..., Any], storage: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    if on_tarry(storage):
        setattr(storage, _MUST_BE_SHARED, True)
    return original(storage, *args, **kwargs)


def _send(storage: torch.UntypedStorage) -> Any:
    if not on_tarry(storage):
        return reductions.reduce_storage(storage)
    if hasattr(storage, _MUST_BE_SHARED):
        raise RuntimeError(
            "tarry cannot share a tensor's memory with another process. Keep the shared tensors on the CPU, or, if a "
            "copy will do, leave out share_memory()"
        )
    warnings.warn("tarry sends another process a copy of a tensor, so neither sees the other's writes", stacklevel=1)
    return _receive, (torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage.cpu()).numpy(),)


def _receive(content: Any) -> torch.UntypedStorage:
    return torch.from_numpy(content).to(devices.TARRY).untyped_storage()


def install() -> None:
    wrap(torch.UntypedStorage, "share_memory_", _share_memory)
    ForkingPickler.register(torch.UntypedStorage, _send)
