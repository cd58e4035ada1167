"""The traced call's arguments, with a variable for each size or number, as frontend/torch/record/call.cc has them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from tarry.lowering import schema
from tarry.lowering.complex_numbers import from_pairs
from tarry.lowering.context import current
from tarry.lowering.number import ComplexNumber, Number, specialize
from tarry.lowering.slot import Slot, map_leaves, without_sign_flags
from tarry.lowering.value import Value, full


class Arguments:
    def __init__(self, op: schema.Op) -> None:
        self.variables: list[Number] = []
        self.tensors: list[tuple[Slot, Value]] = []  # The device tensors, with their initial values.
        self.foreign_device: torch.device | None = None  # Set if a tensor is on the wrong device.
        self._op = op
        self._is_random = torch.Tag.nondeterministic_seeded in op.tags

    def bind(self, placeholders: Sequence[Any]) -> list[Any]:
        """Turns tensors into slots and numbers into expressions."""
        random = self._variable(0, varies=True), self._variable(0, varies=True)
        current.get().random = random if self._is_random else None
        pairs = zip(schema.formals(self._op), placeholders, strict=True)
        return [map_leaves(functools.partial(self._bind, formal), placeholder) for formal, placeholder in pairs]

    def _variable(self, example: float, varies: bool, least: float = -math.inf) -> Any:
        self.variables.append(Number("variable", (len(self.variables),), example, varies, least))
        return self.variables[-1]

    def _scalar(self, example: complex) -> Any:
        if isinstance(example, int | float):
            return self._variable(example, varies=True)
        return ComplexNumber(self._scalar(example.real), self._scalar(example.imag))

    def _bind(self, formal: Any, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return self._bind_device_tensor(leaf) if leaf.is_meta else self._bind_other_tensor(formal, leaf)
        if isinstance(leaf, bool) or not isinstance(leaf, int | float | complex):
            return leaf
        kind = schema.element_kind(formal)
        if isinstance(leaf, complex) or kind in ("Number", "Float", "Tensor") or (kind == "Int" and self._is_random):
            return self._scalar(leaf)
        number = self._variable(leaf, varies=False)
        return number if kind == "SymInt" else schema.decode(formal, specialize(number))

    def _bind_device_tensor(self, meta: torch.Tensor) -> Slot:
        # Sizes of 0 and 1 are part of the template's key, so they are constants.
        sizes = [self._variable(size, varies=False, least=2) for size in meta.shape]
        shape = [size if size.example > 1 else size.example for size in sizes] + [2] * meta.is_complex()
        content = Value("input", [], shape, meta.dtype.to_real(), tensor=len(self.tensors))
        slot = Slot(without_sign_flags(meta), from_pairs(content) if meta.is_complex() else content)
        slot.is_conj, slot.is_neg = meta.is_conj(), meta.is_neg()
        slot.value = slot.with_sign_flags(slot.value)
        self.tensors.append((slot, slot.value))
        return slot

    def _bind_other_tensor(self, formal: Any, tensor: torch.Tensor) -> Slot | None:
        if not tensor.is_cpu or tensor.dim() or formal.is_write:
            self.foreign_device = tensor.device
            return None
        number = self._scalar(int(tensor) if tensor.dtype == torch.bool else tensor.item())
        return Slot(without_sign_flags(tensor.to("meta")), full((), number, tensor.dtype))
