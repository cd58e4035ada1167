"""Numbers as PyTorch's decompositions see them."""

from __future__ import annotations

from typing import Any

from tarry.lowering.number import pin
from tarry.lowering.slot import Slot


def wrap(leaf: Any) -> Any:
    return pin(leaf)


def unwrap(leaf: Any) -> Any:
    return leaf


def sizes_and_strides(slot: Slot) -> tuple[list[int], list[int]]:
    return [pin(size) for size in slot.value.shape], list(slot.meta.stride())
