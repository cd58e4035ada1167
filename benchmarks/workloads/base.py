"""What a workload is. Its `step()` moves the next batch to the device, does one unit of work and returns a scalar."""

from __future__ import annotations

import ctypes
import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Batch = Sequence[Tensor]
T = TypeVar("T")


class Size(enum.IntEnum):
    TINY = 0  # For the simulated GPU.
    SMALL = 1  # For a CPU.
    LARGE = 2  # For a GPU.

    def pick(self, tiny: T, small: T, large: T) -> T:
        return (tiny, small, large)[self]


@dataclass
class Workload:
    objective: Callable[..., Tensor]
    batches: Sequence[Batch]
    device: str
    make_optimizer: Callable[..., torch.optim.Optimizer] | None = None
    model: nn.Module | None = None
    compile_peer: Callable[[str], None] | None = None
    """Applies torch.compile in a mode, where that is not best done to the whole objective."""
    make_stream: Callable[[], Iterator[Batch]] | None = None
    """Takes the place of the batches, which then only show what it yields."""

    def __post_init__(self) -> None:
        self._stream = self.make_stream() if self.make_stream else itertools.cycle(self.batches)
        self.optimizer = self.make_optimizer() if self.make_optimizer else None

    def step(self) -> Tensor:
        batch = [t.to(self.device) for t in next(self._stream)]
        if self.optimizer is None:
            with torch.no_grad():
                return self.objective(*batch)
        self.optimizer.zero_grad()
        loss = self.objective(*batch)
        loss.backward()
        self.optimizer.step()
        return loss.detach()


def training(
    model: nn.Module,
    loss: Callable[[Tensor, Tensor], Tensor],
    batches: Sequence[Batch],
    device: str,
    optimizer: Callable[..., torch.optim.Optimizer],
    **options: Any,
) -> Workload:
    model.to(device)
    return Workload(
        objective=lambda *batch: loss(model(*batch[:-1]), batch[-1]),
        batches=batches,
        device=device,
        make_optimizer=lambda **more: optimizer(model.parameters(), **options, **more),
        model=model,
    )


def labelled(shape: tuple[int, ...], classes: int) -> list[Batch]:
    return [(torch.randn(shape), torch.randint(classes, shape[:1])) for _ in range(4)]


def keep_pages() -> None:
    """Stops this process's malloc from giving memory back, which is when PyTorch is fastest."""
    for parameter, value in ((-4, 0), (-1, -1)):  # M_MMAP_MAX and M_TRIM_THRESHOLD.
        ctypes.CDLL(None).mallopt(parameter, value)
