"""Loaders that put each batch on the device, and end a step at each fetch."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.utils._pytree import tree_map

from tarry.xla import steps

_PREFETCHED = 2
_END = object()


def _batches(loader: Any, device: torch.device) -> Iterator[Any]:
    source, pool = iter(loader), ThreadPoolExecutor(1, "tarry loader")
    try:
        ahead = collections.deque(pool.submit(next, source, _END) for _ in range(_PREFETCHED))
        while True:
            steps.sync()
            if (batch := ahead.popleft().result()) is _END:
                return
            ahead.append(pool.submit(next, source, _END))
            yield tree_map(lambda leaf: leaf.to(device) if hasattr(leaf, "to") else leaf, batch)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class MpDeviceLoader:
    """Puts each batch on the device. The options size XLA's queues and threads, and are ignored."""

    def __init__(self, loader: Any, device: torch.device, **options: Any) -> None:
        if options.get("input_sharding") is not None:
            raise NotImplementedError("input_sharding is unsupported")
        self._loader, self._device = loader, device

    def __iter__(self) -> Iterator[Any]:
        return _batches(self._loader, self._device)

    def __len__(self) -> int:
        return len(self._loader)


class _OnePass(MpDeviceLoader):
    def __init__(self, loader: Any, device: torch.device, **options: Any) -> None:
        super().__init__(loader, device, **options)
        self._batches = super().__iter__()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._batches)


class ParallelLoader:
    def __init__(self, loader: Any, devices: Sequence[torch.device], **options: Any) -> None:
        if len(devices) != 1:
            raise NotImplementedError("a ParallelLoader for several devices is unsupported: a rank has one")
        self._pass = _OnePass(loader, devices[0], **options)

    def per_device_loader(self, device: torch.device) -> Iterator[Any]:
        return self._pass


class SampleGenerator:
    """Yields the batch `data`, `sample_count` times."""

    def __init__(self, data: Any, sample_count: int) -> None:
        self._data, self._count = data, sample_count

    def __iter__(self) -> Iterator[Any]:
        return (self._data for _ in range(self._count))

    def __len__(self) -> int:
        return self._count
