"""Wraps a `Number` as a `torch.SymInt` or `torch.SymFloat`, so that PyTorch's decompositions are size-generic too."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tarry.lowering.context import current
from tarry.lowering.number import Number, example, largest, smallest, specialize, to_float
from tarry.lowering.slot import Slot, memory_order


def _lifted(function: Callable[..., Any]) -> Callable[..., _Node]:
    return lambda *nodes: _Node(function(*(node.number for node in nodes)))


def _has_type(kind: type) -> Callable[[_Node], bool]:
    return lambda node: type(example(node.number)) is kind


class _Node:
    """The part of `c10::SymNodeImpl` that decompositions commonly use. Comparisons are decided at once, and guarded."""

    def __init__(self, number: Any) -> None:
        self.number = number

    add, sub, mul, neg = _lifted(operator.add), _lifted(operator.sub), _lifted(operator.mul), _lifted(operator.neg)
    truediv = int_truediv = float_truediv = _lifted(operator.truediv)
    floordiv = int_floordiv = _lifted(operator.floordiv)
    pow = float_pow = pow_by_natural = _lifted(operator.pow)
    mod, abs, pos = _lifted(operator.mod), _lifted(operator.abs), _lifted(lambda x: x)
    eq, ne, lt = _lifted(operator.eq), _lifted(operator.ne), _lifted(operator.lt)
    le, gt, ge = _lifted(operator.le), _lifted(operator.gt), _lifted(operator.ge)
    sym_and, sym_or, sym_not = _lifted(operator.and_), _lifted(operator.or_), _lifted(operator.not_)
    sym_min, sym_max, sym_float = _lifted(smallest), _lifted(largest), _lifted(to_float)
    floor, ceil, trunc = _lifted(math.floor), _lifted(math.ceil), _lifted(math.trunc)
    sym_sqrt, clone = _lifted(lambda x: x**0.5), pos
    is_int, is_float, is_bool = _has_type(int), _has_type(float), _has_type(bool)

    def wrap_int(self, number: float) -> _Node:
        return _Node(number)

    def guard_int(self, *_: object) -> Any:
        return specialize(self.number)

    wrap_float = wrap_bool = wrap_int
    guard_float = guard_bool = int_ = bool_ = expect_true = guard_int
    guard_size_oblivious = guard_or_false = guard_or_true = statically_known_true = guard_int

    def is_constant(self) -> bool:
        return isinstance(self.number, int)

    def maybe_as_int(self) -> int | None:
        return self.number if type(self.number) is int else None

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return True

    def _graph_repr(self) -> Any:
        return repr(self.number)

    str = _graph_repr


def wrap(leaf: Any) -> Any:
    if not isinstance(leaf, Number) or not current.get().symbolic:
        return specialize(leaf)
    return (torch.SymFloat if isinstance(leaf.example, float) else torch.SymInt)(_Node(leaf))


def unwrap(leaf: Any) -> Any:
    return leaf.node.number if isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool) else leaf


def sizes_and_strides(slot: Slot) -> tuple[list[Any], list[Any]]:
    """Symbolic sizes and strides. A stride that is no product of sizes stays constant: no value depends on it."""
    shape, strides = slot.value.shape, list(slot.meta.stride())
    dense = 1
    for d in memory_order(slot.meta):
        if strides[d] == example(dense):
            strides[d], dense = dense, dense * largest(shape[d], 1)
    return [wrap(size) for size in shape], [wrap(stride) for stride in strides]
