"""The range of shapes for which a function is exported, as `torch.export` has derived and checked it."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import sympy
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils import _pytree

from tarry._export.capture import export_error
from tarry._export.dynamic import unit_sizes
from tarry._export.dynamic.formulas import Integer, Points
from tarry._export.dynamic.recordings import Dimension

Point = tuple[int, ...]
# Traces the function again, for fixed shapes of its tensors.
Retrace = Callable[[list[list[int]]], ExportedProgram]

# A larger range is checked along its edges, and at this many other points.
_MOST_SAMPLES = 2048
_MOST_BUCKETS = 16
# A bound of this size or more stands for none, as does the largest integer in a slice.
_UNBOUNDED = 2**31


def trace(fn: Callable[..., Any], args: Any, kwargs: Mapping[str, Any], dynamic_shapes: Any) -> ExportedProgram:
    module = fn
    if not isinstance(module, nn.Module):
        module = nn.Module()
        module.forward = fn
    try:
        # The size of a pooling comes from a floor division that branches, to no effect, on its remainder.
        with mock.patch("torch._meta_registrations.div_rtn", operator.floordiv, create=True):
            return torch.export.export(module, tuple(args), dict(kwargs), dynamic_shapes=dynamic_shapes, strict=False)
    except Exception as error:
        reason = f"dynamic shapes need torch.export to trace it for the whole range, which failed: {error}"
        raise export_error("", reason) from error


def _inputs_of(program: ExportedProgram) -> dict[str, Any]:
    """The symbolic value of each of the program's own arguments."""
    nodes = [node for node in program.graph.nodes if node.op == "placeholder"]
    specs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return {node.name: node.meta.get("val") for node, spec in specs if spec.kind.name == "USER_INPUT"}


def _expression(size: int | torch.SymInt) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def is_dynamic(program: ExportedProgram) -> bool:
    sizes = (size for x in _inputs_of(program).values() for size in (x.shape if isinstance(x, Tensor) else [x]))
    return any(isinstance(size, torch.SymInt) and _expression(size).free_symbols for size in sizes)


def _given_name(size: torch.SymInt) -> str | None:
    """The name of the user's `Dim`. A saved program has lost it."""
    environment, symbol = size.node.shape_env, _expression(size)
    sources = (source.name for source in environment.var_to_sources.get(symbol, ()))
    names = (environment.source_name_to_debug_name.get(name() if callable(name) else name) for name in sources)
    return next((name for name in names if name and name.isidentifier()), None)


def as_points(points: Sequence[Point]) -> Points:
    return np.array(points, object).T


class ShapeRange:
    def __init__(self, program: ExportedProgram, retrace: Retrace | None = None) -> None:
        """Without `retrace`, the program itself is what is compiled, and has no branches left."""
        self._program, self._inputs = program, _inputs_of(program)
        self._symbols: list[Any] = []
        self.dimensions: list[Dimension] = []
        for name, value in self._inputs.items():
            if isinstance(value, torch.SymInt):
                raise export_error("", f"the integer '{name}' is dynamic; pass it in a tensor, or as a tensor's size")
            for dim, size in enumerate(value.shape if isinstance(value, Tensor) else ()):
                self._add_dimension(size, f"{name}.shape[{dim}]")
        tensors = [value for value in self._inputs.values() if isinstance(value, Tensor)]
        self._input_sizes = [[self._convert(_expression(size)) for size in x.shape] for x in tensors]

        values = _pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])
        sizes = [size for x in values if isinstance(x, Tensor) for size in x.shape]
        self._sizes = self._convert_all(sizes)
        self.fixed_sizes = {size for size in sizes if isinstance(size, int)}
        self.dimensions = [each._replace(min=n) for each, n in zip(self.dimensions, self._least_with(1), strict=True)]
        self._leave_out_special_sizes(retrace)
        self.samples = self._sample()
        self._check_guards()
        numbers = self._convert_all([value for value in values if isinstance(value, torch.SymInt)])
        self.terms = self.distinct([*map(Integer.dimension, range(len(self.dimensions))), *self._sizes, *numbers])

    def _add_dimension(self, size: int | torch.SymInt, place: str) -> None:
        for symbol in sorted(_expression(size).free_symbols - {*self._symbols}, key=str):
            assert isinstance(size, torch.SymInt)
            name = (_given_name(size) or place) if _expression(size) == symbol else str(symbol)
            bounds = self._program.range_constraints.get(symbol) or size.node.shape_env.var_to_range[symbol]
            if bounds.upper >= _UNBOUNDED:
                reason = f"{place} has no upper bound, which a file needs; give one, as in Dim('batch', max=64)"
                raise export_error("", reason)
            # A minimum of 2 is torch.export's own, unless it is that of a `Dim` with a name.
            least = 1 if bounds.lower <= (1 if _given_name(size) else 2) else int(bounds.lower)
            self.dimensions.append(Dimension(name, least, int(bounds.upper)))
            self._symbols.append(symbol)

    def _convert(self, expression: Any) -> Integer:
        if expression.is_Integer:
            return Integer.of(int(expression))
        if expression in self._symbols:
            return Integer.dimension(self._symbols.index(expression))
        kind, operands = type(expression).__name__, expression.args
        if kind in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] > 0:
            kind, operands = "Mul", [operands[0]] * int(operands[1])
        if kind in ("Mod", "PythonMod"):
            a, b = map(self._convert, operands)
            return a.apply("+", a.apply("/", b).apply("*", b).apply("*", -1))
        operation = {"Add": "+", "Mul": "*", "FloorDiv": "/", "CleanDiv": "/", "Min": "min", "Max": "max"}.get(kind)
        if operation is None:
            raise NotImplementedError(expression)
        return functools.reduce(lambda a, b: a.apply(operation, b), map(self._convert, operands))

    def _convert_all(self, sizes: Sequence[int | torch.SymInt]) -> list[Integer]:
        """Leaves out what is constant or has no such form, and gives the factors of a product."""
        factors = {factor.as_base_exp()[0] for size in sizes for factor in sympy.Mul.make_args(_expression(size))}
        converted = []
        for factor in sorted(
            (factor for factor in factors if factor.free_symbols), key=lambda x: (len(str(x)), str(x))
        ):
            try:
                converted.append(self._convert(factor))
            except NotImplementedError:
                continue
        return converted

    def _least_with(self, size: int) -> Point:
        """For each dimension, the least extent at which no tensor has a size under `size`, if the others are large."""
        least = []
        for i, dimension in enumerate(self.dimensions):
            extents = range(dimension.min, min(dimension.max, dimension.min + _MOST_SAMPLES) + 1)
            points = [(*self.greatest[:i], extent, *self.greatest[i + 1 :]) for extent in extents]
            least.append(min((point[i] for point in self._with_sizes(points, size)), default=dimension.min))
        return tuple(least)

    def _leave_out_special_sizes(self, retrace: Retrace | None) -> None:
        """Raises each minimum at which a size is 1, if the function acts otherwise there."""

        def holds_at(point: Point) -> bool:
            if not unit_sizes.keeps_shapes(self._program, dict(zip(self._symbols, point, strict=True))):
                return False
            try:
                return not retrace or unit_sizes.takes_same_branches(self._program, retrace(self.input_shapes(point)))
            except RuntimeError:
                return False

        regular = self.least_regular
        least = [
            n if n == regular[i] or holds_at((*regular[:i], n, *regular[i + 1 :])) else regular[i]
            for i, n in enumerate(dimension.min for dimension in self.dimensions)
        ]
        if sum(map(operator.ne, least, regular)) > 1 and not holds_at(tuple(least)):
            least = list(regular)
        self.dimensions = [each._replace(min=n) for each, n in zip(self.dimensions, least, strict=True)]

    def _with_sizes(self, points: Sequence[Point], size: int) -> list[Point]:
        if not points:
            return []
        columns = as_points(points)
        fits = np.all([each.at(columns) >= size for each in self._sizes], axis=0)
        return list(itertools.compress(points, fits))

    def regular(self, points: Sequence[Point]) -> list[Point]:
        """Those at which no size is 1. PyTorch treats such a size apart, so it is not recorded as any other is."""
        return self._with_sizes(points, 2)

    @property
    def greatest(self) -> Point:
        return tuple(dimension.max for dimension in self.dimensions)

    @property
    def least_regular(self) -> Point:
        return self._least_with(2)

    def _sample(self) -> list[Point]:
        ranges = [range(dimension.min, dimension.max + 1) for dimension in self.dimensions]
        if math.prod(map(len, ranges)) <= _MOST_SAMPLES:
            return list(itertools.product(*ranges))
        generator = random.Random(0)
        points = {tuple(map(generator.choice, ranges)) for _ in range(_MOST_SAMPLES)}
        for corner in (tuple(each[0] for each in ranges), self.least_regular, self.greatest):
            for i, extents in enumerate(ranges):
                for extent in (*extents[: _MOST_SAMPLES // 4], *extents[-_MOST_SAMPLES // 4 :]):
                    points.add((*corner[:i], extent, *corner[i + 1 :]))
        return sorted(points)

    def _check_guards(self) -> None:
        """With `Dim.AUTO` or `Dim.DYNAMIC`, torch.export leaves conditions on the sizes to be checked in each call."""
        if not getattr(self._program, "_guards_code", None):
            return
        check = self._program.module().get_submodule("_guards_fn")
        for point in self.samples:
            shapes = iter(self.input_shapes(point))
            values = self._inputs.values()
            try:
                if min(point) >= 2:
                    check(*(torch.empty(next(shapes), device="meta") if isinstance(x, Tensor) else x for x in values))
            except AssertionError as error:
                reason = f"torch.export's trace does not hold for {self.describe(point)} ({error}); narrow the range"
                raise export_error("", reason) from None

    def distinct(self, terms: Sequence[Integer]) -> list[Integer]:
        """The first of each group of terms that are equal over the range, without the constant ones."""
        points, groups = as_points(self.samples), dict[tuple[int, ...], Integer]()
        for term in terms:
            groups.setdefault(tuple(term.at(points)), term)
        return [term for values, term in groups.items() if len(set(values)) > 1]

    def input_shapes(self, point: Point) -> list[list[int]]:
        """For each tensor among the arguments."""
        column = as_points([point])
        return [[size.at(column)[0] for size in sizes] for sizes in self._input_sizes]

    def describe(self, point: Point) -> str:
        return " and ".join(f"{each.name} = {extent}" for each, extent in zip(self.dimensions, point, strict=True))

    def buckets(self) -> list[Point]:
        """The bounds to compile for, in rising order: a geometric ladder along each dimension."""
        spans = [dimension.max / dimension.min for dimension in self.dimensions]
        counts = [1] * len(spans)

        def step(i: int) -> float:
            return float(spans[i] ** (1 / counts[i]))

        def may_refine() -> Iterator[int]:
            total = math.prod(counts)
            return (i for i, n in enumerate(counts) if step(i) > 2 and total + total // n <= _MOST_BUCKETS)

        while (coarsest := max(may_refine(), key=step, default=None)) is not None:
            counts[coarsest] += 1
        ladders = [
            {min(_round_up(dimension.max / step(i) ** rung), dimension.max) for rung in range(counts[i])}
            for i, dimension in enumerate(self.dimensions)
        ]
        return sorted(itertools.product(*ladders), key=lambda bounds: (math.prod(bounds), bounds))


def _round_up(extent: float) -> int:
    """To three significant bits, which suits vectors and tiles."""
    unit = 1 << max(round(extent).bit_length() - 3, 0)
    return -(-round(extent) // unit) * unit
