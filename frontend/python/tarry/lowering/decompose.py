"""Runs PyTorch's own decomposition of an op that has no rule, handing each op within it back to the tracer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from tarry.lowering import schema, symbolic
from tarry.lowering.context import Unsupported, current
from tarry.lowering.primitives import concatenate
from tarry.lowering.slot import Slot, map_leaves
from tarry.lowering.value import full

Call = Callable[[schema.Op, list[Any]], list[Any]]

_CPU = torch.device("cpu")


def is_decomposed(op: schema.Op) -> bool:
    return op in decomposition_table or schema.has_kernel(op, "CompositeImplicitAutograd")


def _suits_complex(op: schema.Op) -> bool:
    """A composite kernel is PyTorch's own definition of an op, but a decomposition may be meant for real numbers."""
    if op.is_view or schema.decomposes_complex(op):
        return True
    is_composite = op not in decomposition_table or schema.has_kernel(op, "CompositeImplicitAutograd")
    return is_composite and not schema.find_rule(op)


def find(op: schema.Op, is_complex: bool) -> Callable[..., Any]:
    if is_complex and not _suits_complex(op):
        raise Unsupported(f"{op.name()} has no lowering for complex numbers")
    if op not in current.get().decomposing:
        if schema.has_kernel(op, "CompositeImplicitAutograd"):
            return op.decompose
        if op in decomposition_table:
            return decomposition_table[op]
        if schema.has_kernel(op, "CompositeExplicitAutograd"):
            return functools.partial(op._op_dk, torch.DispatchKey.CompositeExplicitAutograd)
    raise Unsupported(f"{op.name()} has no lowering")


class _Traced(torch.Tensor):
    """Wraps a slot as a CPU tensor: a meta tensor would lose the data of `torch.tensor(...)`."""

    slot: Slot
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise AssertionError("a traced tensor outlived its decomposition")


class _Mode(TorchDispatchMode):
    def __init__(self, call: Call) -> None:
        super().__init__()
        self._call = call
        self._tensors: dict[int, _Traced] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise PyTorch imports Dynamo, which takes seconds.

    def to_torch(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return _CPU
        if not isinstance(leaf, Slot):
            return symbolic.wrap(leaf)
        if id(leaf) not in self._tensors:
            sizes, strides = symbolic.sizes_and_strides(leaf)
            tensor = _Traced._make_wrapper_subclass(_Traced, sizes, strides, dtype=leaf.meta.dtype, device=_CPU)
            tensor.slot = leaf
            self._tensors[id(leaf)] = tensor
        return self._tensors[id(leaf)]

    def __torch_dispatch__(
        self, func: schema.Op, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        arguments = map_leaves(_from_torch, schema.join_arguments(func, args, kwargs or {}))
        results = map_leaves(self.to_torch, self._call(func, arguments))
        return results[0] if len(results) == 1 else tuple(results) or None


def _from_torch(leaf: Any) -> Any:
    if isinstance(leaf, _Traced):
        return leaf.slot
    if not isinstance(leaf, torch.Tensor):
        return symbolic.unwrap(leaf)
    # A small table, which the decomposition made with `torch.tensor`.
    if not 0 < leaf.numel() <= 64:
        raise Unsupported("its decomposition holds a large constant")
    elements = [full([1], element, leaf.dtype) for element in leaf.flatten().tolist()]
    return Slot(leaf.to("meta"), concatenate(elements, 0).reshape(leaf.shape))


def run(op: schema.Op, function: Callable[..., Any], arguments: list[Any], call: Call) -> list[Any]:
    mode, decomposing = _Mode(call), current.get().decomposing
    positional, named = schema.split_arguments(op, map_leaves(mode.to_torch, arguments))
    decomposing.append(op)
    try:
        with mode:
            returned = function(*positional, **named)
    finally:
        decomposing.pop()
    if returned is NotImplemented:
        raise Unsupported(f"the decomposition of {op.name()} does not cover these arguments")
    return map_leaves(_from_torch, schema.as_results(op, returned))
