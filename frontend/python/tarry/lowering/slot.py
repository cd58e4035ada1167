"""A traced tensor: a mutable cell that holds a `Value`, and can be viewed and written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tarry.lowering.complex_numbers import conjugate
from tarry.lowering.primitives import iota, scatter
from tarry.lowering.value import Value


class Slot:
    # PyTorch conjugates or negates a tensor lazily, by a flag. In a trace only the call's own arguments have one.
    is_conj = is_neg = False

    def __init__(self, meta: torch.Tensor, value: Value) -> None:
        self.meta = meta  # The meta tensor of the traced call, which has the strides.
        self.value = value

    def with_sign_flags(self, value: Value) -> Value:
        """Turns the content of the tensor's memory into its value, or its value into that content."""
        value = conjugate(value) if self.is_conj else value
        return -value if self.is_neg else value


class View(Slot):
    """The elements of `base` that `select` picks."""

    def __init__(self, meta: torch.Tensor, base: Slot, select: Callable[[Value], Value]) -> None:
        self.meta, self._base, self._select = without_sign_flags(meta), base, select

    @property
    def value(self) -> Value:
        return self._select(self._base.value)

    @value.setter
    def value(self, value: Value) -> None:
        whole = self._base.value
        flat = scatter("replace", whole.reshape([whole.count()]), [self._select(iota(whole.shape))], value)
        self._base.value = flat.reshape(whole.shape)


def without_sign_flags(meta: torch.Tensor) -> torch.Tensor:
    return meta.new_empty_strided(meta.shape, meta.stride()) if meta.is_conj() or meta.is_neg() else meta


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies `function` within nested lists and tuples, in order."""
    if isinstance(tree, list | tuple):
        return [map_leaves(function, child) for child in tree]
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The dimensions, from the innermost in memory to the outermost."""
    return sorted(range(tensor.dim()), key=lambda d: (tensor.stride(d), tensor.shape[d] > 1, -d))
