"""Records a function at several sizes, and finds how each number in which they differ depends on the dimensions.

`torch.export` vouches that the program has no branch on a size. The recordings check tarry's own rules.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tarry._export.capture import Recording, export_error
from tarry._export.dynamic.dimensions import Point, ShapeRange, as_points
from tarry._export.dynamic.formulas import Fitter, Formula, Integer, Values
from tarry._export.dynamic.recordings import VaryingNumber, compare, shape_range, varying_numbers

_RANDOM_PROBES = 8
_MOST_PROBES = 48
# Fewer extents could not tell a dimension from its square, so a narrow range is probed beyond its end.
_LEAST_EXTENTS = 4
# A rule may compute a float with a few roundings, where a formula has one.
_TOLERANCES = {torch.float32: 2**-22, torch.float64: 2**-50}


class Prober:
    def __init__(self, shapes: ShapeRange) -> None:
        self._shapes = shapes
        self._samples = as_points(shapes.samples)
        self._regular = shapes.regular(shapes.samples)
        if not self._regular:
            raise export_error("", "throughout the range of shapes, some tensor has a size of 1 that could be greater")
        self._typical = self._typical_points()
        self._start = self._typical[0]
        self.first_shapes = shapes.input_shapes(self._start)
        self._points: list[Point] = []
        self.recordings: list[Recording] = []

    def explain(self, first: Recording, record: Callable[[list[list[int]]], Recording]) -> Any:
        """Takes the recording for `first_shapes`, makes the others, and returns a `tarry_shape_range`."""
        self._points, self.recordings, self._record = [self._start], [first], record
        for point in (*self._typical, *self._points_beyond(self._start)):
            self._add(point)
        self._add_end(self._regular[0], +1)
        self._add_end(self._regular[-1], -1)
        return shape_range(self._shapes.dimensions, self._formulas(), self._shapes.buckets())

    def _typical_points(self) -> list[Point]:
        """Sizes that are equal, to each other or to a fixed one, may let a view take a shortcut."""
        least, greatest = self._regular[0], self._regular[-1]

        def oddities(point: Point) -> tuple[int, int]:
            ends = sum(extent in (a, b) for extent, a, b in zip(point, least, greatest, strict=True))
            return ends, len(point) - len({*point} - self._shapes.fixed_sizes)

        generator = random.Random(0)
        typical = sorted(generator.sample(self._regular, len(self._regular)), key=oddities)
        chosen = [point for point in typical[:_RANDOM_PROBES] if oddities(point)[0] == oddities(typical[0])[0]]
        # Neighbours show what depends on a remainder.
        steps = [(*chosen[0][:i], extent + 1, *chosen[0][i + 1 :]) for i, extent in enumerate(chosen[0])]
        inside = [point for point in steps if all(a < b for a, b in zip(point, greatest, strict=True))]
        return chosen + self._shapes.regular(inside)

    def _points_beyond(self, start: Point) -> Iterator[Point]:
        for i, (least, greatest) in enumerate(zip(self._regular[0], self._regular[-1], strict=True)):
            for extent in range(least, least + _LEAST_EXTENTS) if greatest - least < _LEAST_EXTENTS else ():
                yield (*start[:i], extent, *start[i + 1 :])

    def _add(self, point: Point) -> None:
        if point in self._points:
            return
        try:
            recording = self._record(self._shapes.input_shapes(point))
            compare(self.recordings[0], recording)
        except (AssertionError, RuntimeError) as error:
            where = f"for {self._shapes.describe(point)}, compared with {self._shapes.describe(self._start)}"
            raise RuntimeError(f"{error} ({where})") from error
        self._points.append(point)
        self.recordings.append(recording)

    def _add_end(self, end: Point, inwards: int) -> None:
        """An end may be special without harm, as when a slice of a table is all of it. Its neighbour may not."""
        try:
            self._add(end)
        except RuntimeError:
            self._add(tuple(extent + inwards for extent in end))

    def _formulas(self) -> list[Formula]:
        """Records at further points for as long as formulas that fit so far disagree anywhere."""
        while True:
            numbers = varying_numbers(self.recordings)
            candidates = self._candidates(numbers)
            doubts = np.any([self._disagreements(*each) for each in candidates], axis=0)
            doubtful = list(itertools.compress(self._shapes.samples, doubts))
            if not doubtful:
                break
            untried = [point for point in self._shapes.regular(doubtful) if point not in self._points]
            if not untried or len(self._points) >= _MOST_PROBES:
                where = self._shapes.describe(doubtful[0])
                raise export_error("", f"its recordings do not tell what it does for {where}; change the range")
            self._add(untried[len(untried) // 2])
        formulas = [fitting[0] for fitting, _ in candidates[: len(numbers)]]
        for number, formula in zip(numbers, formulas, strict=True):
            if number.is_size:
                self._refuse_empty(formula.numerator, number.line)
        return formulas

    def _candidates(self, numbers: Sequence[VaryingNumber]) -> list[tuple[list[Formula], float]]:
        """For each number, the formulas that fit, and how closely. Then the same for numbers that seem fixed."""
        points = as_points(self._points)
        fitter = Fitter(self._shapes.terms, points)
        found = [self._fit(fitter, number) for number in numbers]
        if not all(found):  # A size that only tarry's rules use may be a factor of another.
            sizes = [
                fitting[0].numerator
                for number, fitting in zip(numbers, found, strict=True)
                if number.is_size and fitting
            ]
            wider = Fitter(self._shapes.distinct([*self._shapes.terms, *filter(Integer.is_sum, sizes)]), points)
            found = [fitting or self._fit(wider, number) for number, fitting in zip(numbers, found, strict=True)]
        for number, fitting in zip(numbers, found, strict=True):
            if not fitting:
                seen = (
                    f"{x:g} for {self._shapes.describe(at)}"
                    for x, at in zip(number.values[:3], self._points, strict=False)
                )
                reason = (
                    f"a {number.dtype} depends on the sizes in a way that a file cannot hold: it is {', '.join(seen)}"
                )
                raise export_error(number.line, reason)
        unmoved = [[Formula(term), Formula(Integer.of(term.at(points)[0]))] for term in fitter.unmoved()]
        tolerances = [_TOLERANCES.get(number.dtype, 0) for number in numbers] + [0] * len(unmoved)
        return list(zip(found + unmoved, tolerances, strict=True))

    @staticmethod
    def _fit(fitter: Fitter, number: VaryingNumber) -> list[Formula]:
        if number.dtype in _TOLERANCES:
            return fitter.floats(number.values, _TOLERANCES[number.dtype])
        return [] if number.dtype.is_floating_point or number.dtype == torch.bool else fitter.integers(number.values)

    def _disagreements(self, formulas: Sequence[Formula], tolerance: float) -> Values:
        """For each sample, whether the formulas differ there."""
        if len(formulas) == 1:
            return np.zeros(self._samples.shape[1], bool)
        values = np.array([formula.at(self._samples) for formula in formulas])
        differ: Values = ~np.isclose(values, values[0], rtol=4 * tolerance, atol=0, equal_nan=True).all(axis=0)
        return differ

    def _refuse_empty(self, size: Integer, line: str) -> None:
        for point in itertools.compress(self._shapes.samples, size.at(self._samples) < 1):
            raise export_error(
                line, f"a tensor is empty for {self._shapes.describe(point)}; leave that out of the range"
            )
