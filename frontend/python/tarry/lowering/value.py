"""The result of a primitive, with the operators and methods that rules are written in."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch

from tarry.lowering.context import require
from tarry.lowering.number import Number, is_complex, is_integer, number_parts, to_float

Shape: TypeAlias = "tuple[int, ...]"
Operand: TypeAlias = "Value | float"

_COMPARISONS = ("eq", "ne", "lt", "le")
_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_serials = itertools.count()


def _unary(function: str) -> Callable[[Value], Value]:
    return lambda x: apply(function, x)


def _binary(function: str) -> Callable[[Value, Operand], Value]:
    return lambda a, b: apply(function, a, b)


def _reflected(function: str) -> Callable[[Value, Operand], Value]:
    return lambda a, b: apply(function, b, a)


class Value:
    """An immutable tensor with no strides. Operators broadcast, and give a number the other operand's dtype.

    They never promote, and mean what the primitives mean: `/` on integers truncates.
    """

    # For the first result of a "call": the other results, which stay in the graph even if nothing uses them.
    further_results: Sequence[Value] = ()

    def __init__(
        self, primitive: str, operands: Sequence[Value], shape: Sequence[int], dtype: torch.dtype, **attributes: Any
    ) -> None:
        self.primitive, self.operands, self.attributes = primitive, operands, attributes
        self.shape: Shape = tuple(shape)
        self.dtype = dtype
        self.serial = next(_serials)

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__, __le__, __ge__ = _binary("lt"), _reflected("lt"), _binary("le"), _reflected("le")
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not")
    exp, log, log1p, tanh, erf = _unary("exp"), _unary("log"), _unary("log1p"), _unary("tanh"), _unary("erf")
    sqrt, rsqrt, floor = _unary("sqrt"), _unary("rsqrt"), _unary("floor")
    minimum, maximum = _binary("min"), _binary("max")

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return apply("eq", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return apply("ne", self, other)

    def __bool__(self) -> bool:
        raise TypeError("a rule cannot branch on a tensor's elements")

    def isnan(self) -> Value:
        return self != self

    def to(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else Value("map", [self], self.shape, dtype, function="convert")

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        """Wraps a negative `dim`."""
        require(-max(self.rank, 1) <= int(dim) < max(self.rank, 1), "the dimension is out of range")
        return int(dim) % max(self.rank, 1)

    def axes(self, dims: Iterable[int] | int | None) -> list[int]:
        """Wraps and sorts `dims`. `None` means all of them, and a 0-d tensor has none."""
        if dims is None or not self.rank:
            return list(range(self.rank))
        return sorted(map(self.axis, dims if isinstance(dims, Iterable) else [dims]))

    def count(self, dims: Iterable[int] | int | None = None) -> int:
        """The number of elements along `dims`."""
        return math.prod(self.shape[d] for d in self.axes(dims))

    def reindex(self, shape: Sequence[int], dims: Iterable[int]) -> Value:
        """Dimension `d` becomes dimension `dims[d]` of `shape`, where a size of 1 broadcasts."""
        targets = []
        for size, dim in zip(self.shape, dims, strict=True):
            kept = dim >= 0 and size == shape[dim]
            require(kept or size == 1, "sizes do not match")
            targets.append(dim if kept else -1)
        if targets == list(range(len(shape))):
            return self
        return Value("reindex", [self], shape, self.dtype, dims=targets)

    def broadcast_to(self, shape: Sequence[int]) -> Value:
        require(self.rank <= len(shape), "too many dimensions to broadcast")
        return self.reindex(shape, range(len(shape) - self.rank, len(shape)))

    def permute(self, order: Iterable[int]) -> Value:
        dims = [self.axis(d) for d in order]
        return self.reindex([self.shape[d] for d in dims], [dims.index(d) for d in range(self.rank)])

    def unsqueeze(self, *dims: int) -> Value:
        """Gives the result a size of 1 at each of `dims`."""
        rank = self.rank + len(dims)
        kept = [d for d in range(rank) if d not in dims and d - rank not in dims]
        return self.reindex([self.shape[kept.index(d)] if d in kept else 1 for d in range(rank)], kept)

    def squeeze(self, *dims: int) -> Value:
        kept = [d for d in range(self.rank) if d not in self.axes(dims)]
        return self.reindex(
            [self.shape[d] for d in kept], [kept.index(d) if d in kept else -1 for d in self.axes(None)]
        )

    def reshape(self, shape: Sequence[int]) -> Value:
        require(self.count() == math.prod(shape), "the number of elements differs")
        same = self.rank == len(shape) and self.shape == tuple(shape)
        return self if same else Value("reshape", [self], shape, self.dtype)

    def slice(self, dim: int, start: int, size: int, step: int = 1) -> Value:
        """`size` elements along `dim`, from `start`. A negative `step` walks backward."""
        dim = self.axis(dim)

        def at_dim(there: int, elsewhere: Sequence[int]) -> list[int]:
            return [*elsewhere[:dim], there, *elsewhere[dim + 1 :]]

        offsets, strides = at_dim(start, [0] * self.rank), at_dim(step, [1] * self.rank)
        shape = at_dim(size, self.shape)
        return Value("slice", [self], shape, self.dtype, offsets=offsets, strides=strides, shifted_dims=[])

    def reduce(self, combiner: str, dims: Iterable[int] | int | None = None, keepdim: bool = False) -> Value:
        """Combines the elements along `dims` with "add", "mul", "min" or "max"."""
        axes = self.axes(dims)
        if not axes:
            return self
        shape = [size for d, size in enumerate(self.shape) if d not in axes]
        result = Value("reduce", [self], shape, self.dtype, combiner=combiner, dims=axes)
        return result.unsqueeze(*axes) if keepdim else result

    def sum(self, dims: Iterable[int] | int | None = None, keepdim: bool = False) -> Value:
        return self.reduce("add", dims, keepdim)

    def mean(self, dims: Iterable[int] | int | None = None, keepdim: bool = False) -> Value:
        axes = self.axes(dims)
        return self.sum(axes, keepdim) / self.count(axes)

    def scan(self, combiner: str, dim: int) -> Value:
        if not self.rank:
            return self
        return Value("scan", [self], self.shape, self.dtype, combiner=combiner, dim=self.axis(dim))


def full(shape: Sequence[int], number: Any, dtype: torch.dtype) -> Value:
    """`number` everywhere. One that depends on the call's scalars is a run-time input, and any other a constant."""
    if dtype.is_complex:
        return Value("complex", [full(shape, part, dtype.to_real()) for part in number_parts(number)], shape, dtype)
    require(not is_complex(number), "a real tensor cannot hold a complex number")
    if dtype.is_floating_point:
        number, carrier = to_float(number), torch.promote_types(dtype, torch.float32)
    elif is_integer(number):
        carrier = torch.int64
    else:
        carrier = torch.float64
    if isinstance(number, Number):
        if number.varies:
            return Value("scalar", [], (), carrier, number=number).to(dtype).broadcast_to(shape)
    elif dtype.is_floating_point or (carrier == torch.int64 and number in (0, 1)):
        carrier = dtype
    return Value("constant", [], shape, carrier, value=number).to(dtype)


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(reversed([next((size for size in column if size != 1), 1) for column in columns]))


def apply(function: str, *operands: Operand) -> Value:
    """One of the scalar functions of ir/ops.td, on operands that broadcast and have one dtype."""
    first = 1 if function == "select" else 0
    dtypes = {operand.dtype for operand in operands[first:] if isinstance(operand, Value)}
    if len(dtypes) != 1:
        raise TypeError(f"{function} needs operands of one dtype, not {dtypes}")
    (dtype,) = dtypes
    shape = broadcast_shapes(*(operand.shape for operand in operands if isinstance(operand, Value)))
    inputs = [x.broadcast_to(shape) if isinstance(x, Value) else full(shape, x, dtype) for x in operands]
    if dtype == torch.bool:
        function = _ON_BOOLS.get(function, function)
    elif function == "abs":
        dtype = dtype.to_real()
    return Value("map", inputs, shape, torch.bool if function in _COMPARISONS else dtype, function=function)


def needed_for(roots: Iterable[Value]) -> list[Value]:
    """`roots` and all that they are computed from, each after its operands."""
    found: dict[int, Value] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value.serial not in found:
            found[value.serial] = value
            pending.extend([*value.operands, *value.further_results])
    return [found[serial] for serial in sorted(found)]
