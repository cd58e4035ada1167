"""Finds how a number depends on a model's dimensions, from its values at a few points.

The candidates are built from *terms*: the dimensions, and the sizes that `torch.export` has derived from them. All the
candidates that fit are returned, so that the caller can look for a point that tells them apart.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

# Points are an array with a row for each dimension and a column for each point. Its elements are Python's integers.
Points = np.ndarray[Any, Any]
Values = np.ndarray[Any, Any]

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "/": operator.floordiv,
    "min": np.minimum,
    "max": np.maximum,
}
_MOST_FACTORS = 3


@dataclasses.dataclass(frozen=True)
class Integer:
    """An expression in postfix order, as frontend/api/export_api.h takes it."""

    words: tuple[str, ...]

    @staticmethod
    def of(value: Integer | int) -> Integer:
        return value if isinstance(value, Integer) else Integer((str(value),))

    @staticmethod
    def dimension(index: int) -> Integer:
        return Integer((f"${index}",))

    def apply(self, operation: str, other: Integer | int) -> Integer:
        left, right = self, Integer.of(other)
        if operation in "+*" and left.words[-1].lstrip("-").isdigit():  # A constant goes last.
            left, right = right, left
        if (operation, *right.words) in (("+", "0"), ("*", "1"), ("/", "1")):
            return left
        return Integer((*left.words, *right.words, operation))

    def is_sum(self) -> bool:
        return self.words[-1] == "+"

    def at(self, points: Points) -> Values:
        stack: list[Values] = []
        for word in self.words:
            if word in _OPERATIONS:
                stack[-2:] = [_OPERATIONS[word](*stack[-2:])]
            else:
                stack.append(points[int(word[1:])] if word[0] == "$" else np.full(points.shape[1], int(word), object))
        return stack[0]


ONE = Integer.of(1)


@dataclasses.dataclass(frozen=True)
class Formula:
    """factor * (numerator / denominator) ** exponent. An integer is only its numerator."""

    numerator: Integer
    denominator: Integer = ONE
    factor: float = 1
    exponent: float = 1

    def at(self, points: Points) -> Values:
        with np.errstate(all="ignore"):
            base: Values = self.numerator.at(points).astype(float) / self.denominator.at(points).astype(float)
            return self.factor * base**self.exponent


def _shape_of(values: Iterable[int]) -> tuple[int, ...]:
    """The same for two lists of values if one is a multiple of the other, plus a constant."""
    first, *rest = values
    steps = [value - first for value in rest]
    unit = math.gcd(*steps) * (1 if next(filter(None, steps), 0) > 0 else -1)
    return tuple(step // (unit or 1) for step in steps)


def _simple_factors(estimate: float) -> Iterator[float]:
    """An estimate carries the rounding of the values that it comes from, so simple numbers near it go first."""
    if 1 <= abs(estimate) < 2**24:
        yield round(estimate)
    if 2**-24 < abs(estimate) < 1:
        yield 1 / round(1 / estimate)
    yield estimate


class Fitter:
    def __init__(self, terms: Sequence[Integer], points: Points) -> None:
        self._terms, self._points = terms, points
        values = {term: term.at(points) for term in terms}
        self._products: list[tuple[Integer, Values]] = [
            (functools.reduce(lambda a, b: a.apply("*", b), factors), np.prod([values[term] for term in factors], 0))
            for count in range(1, _MOST_FACTORS + 1)
            for factors in itertools.combinations_with_replacement(terms, count)
        ]
        self._by_shape: dict[tuple[int, ...], list[tuple[Integer, Values]]] = {}
        for product, column in self._products:
            self._by_shape.setdefault(_shape_of(column), []).append((product, column))

    def unmoved(self) -> list[Integer]:
        """The terms that have one value at all the points."""
        return [term for term in self._terms if len(set(term.at(self._points))) == 1]

    def integers(self, values: Sequence[int]) -> list[Formula]:
        """Those of the form (a * product + b) / c, the simplest first."""
        other = next(i for i, value in enumerate(values) if value != values[0])
        found = []
        for product, column in self._by_shape.get(_shape_of(values), ()):
            slope = Fraction(values[other] - values[0], column[other] - column[0])
            offset = values[0] * slope.denominator - slope.numerator * column[0]
            found.append(Formula(product.apply("*", slope.numerator).apply("+", offset).apply("/", slope.denominator)))
        return found

    def floats(self, values: Sequence[float], tolerance: float) -> list[Formula]:
        """Those of the first kind of which any fits."""
        wanted = np.array(values)
        if not np.isfinite(wanted).all():
            return []
        with np.errstate(all="ignore"):
            for kind in (self._powers, self._ratios, self._shifted):
                scaled = (self._scale(*candidate, wanted, tolerance) for candidate in kind(wanted))
                if found := [formula for formula in scaled if formula]:
                    return found
        return []

    def _scale(self, formula: Formula, column: Values, wanted: Values, tolerance: float) -> Formula | None:
        """Gives `formula`, whose values are `column`, the factor with which it fits."""
        largest = np.argmax(abs(wanted))
        for factor in _simple_factors(float(wanted[largest] / column[largest])):
            if (abs(factor * column - wanted) <= tolerance * abs(wanted)).all():
                return dataclasses.replace(formula, factor=factor)
        return None

    def _powers(self, _: Values) -> Iterator[tuple[Formula, Values]]:
        """Such as 1 / n for a mean."""
        for (product, column), exponent in itertools.product(self._products, (1, -1, 0.5, -0.5)):
            yield Formula(product, exponent=exponent), column.astype(float) ** exponent

    def _ratios(self, _: Values) -> Iterator[tuple[Formula, Values]]:
        """Such as the scale of an interpolation, with or without aligned corners."""
        for (a, b), offset in itertools.product(itertools.permutations(self._terms, 2), (0, -1)):
            formula = Formula(a.apply("+", offset), b.apply("+", offset))
            yield formula, formula.at(self._points)

    def _shifted(self, wanted: Values) -> Iterator[tuple[Formula, Values]]:
        """Such as 1 / (n - 1) and n / (n - 1) for a variance, where n is a multiple of a product."""
        low, high = np.argmin(wanted), np.argmax(wanted)
        for product, column in self._products:
            x = column.astype(float)
            # Each of these is a multiple of x + shift.
            for line, is_reciprocal, over in (
                (wanted, False, ONE),
                (1 / wanted, True, ONE),
                (x / wanted, True, product),
            ):
                shift = line[low] * (x[high] - x[low]) / (line[high] - line[low]) - x[low]
                if not 0 < abs(shift) < 2**24:
                    continue
                multiple, offset = (1, round(shift)) if abs(shift) > 0.75 else (round(1 / abs(shift)), np.sign(shift))
                if multiple < 2**24:
                    count = product.apply("*", multiple).apply("+", int(offset))
                    formula = Formula(over, count) if is_reciprocal else Formula(count)
                    yield formula, formula.at(self._points)
