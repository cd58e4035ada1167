"""Wraps the part of frontend/api/export_api.h that compares recordings and describes a range of shapes."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tarry._core import native
from tarry._core.dtypes import DTYPES
from tarry._export.capture import CDimension, Recording
from tarry._export.dynamic.formulas import Formula


class _CFormula(ctypes.Structure):
    _fields_ = (
        ("numerator", ctypes.c_char_p),
        ("denominator", ctypes.c_char_p),
        ("factor", ctypes.c_double),
        ("exponent", ctypes.c_double),
    )


class _CShapeRange(ctypes.Structure):
    _fields_ = (
        ("dimension_count", ctypes.c_int32),
        ("dimensions", ctypes.POINTER(CDimension)),
        ("formula_count", ctypes.c_int32),
        ("formulas", ctypes.POINTER(_CFormula)),
        ("bucket_count", ctypes.c_int32),
        ("buckets", ctypes.POINTER(ctypes.c_int64)),
    )


class _CVaryingNumber(ctypes.Structure):
    _fields_ = (
        ("dtype", ctypes.c_int),
        ("is_size", ctypes.c_int32),
        ("bits", ctypes.POINTER(ctypes.c_int64)),
        ("source_line", ctypes.c_char_p),
    )


class VaryingNumber(NamedTuple):
    dtype: torch.dtype
    is_size: bool
    values: list[Any]  # One for each recording.
    line: str


class Dimension(NamedTuple):
    name: str
    min: int
    max: int


def compare(first: Recording, second: Recording) -> None:
    """Raises if they differ in more than sizes and other numbers."""
    native.core.tarry_recordings_compare(first, second)


def _array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


def varying_numbers(recordings: Sequence[Recording]) -> list[VaryingNumber]:
    numbers = []

    def visit(_: Any, pointer: Any) -> None:
        number, dtype = pointer.contents, DTYPES[pointer.contents.dtype]
        values = torch.tensor(number.bits[: len(recordings)], device="cpu").view(dtype)[:: 8 // dtype.itemsize].tolist()
        numbers.append(VaryingNumber(dtype, bool(number.is_size), values, number.source_line.decode(errors="replace")))

    visitor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(_CVaryingNumber))(visit)
    native.core.tarry_recordings_visit(_array(Recording, recordings), len(recordings), visitor, None)
    return numbers


def shape_range(dimensions: Sequence[Dimension], formulas: Sequence[Formula], buckets: Sequence[Sequence[int]]) -> Any:
    """A `tarry_shape_range`."""

    def convert(formula: Formula) -> _CFormula:
        texts = (" ".join(part.words).encode() for part in (formula.numerator, formula.denominator))
        return _CFormula(*texts, formula.factor, formula.exponent)

    return _CShapeRange(
        len(dimensions),
        _array(CDimension, [CDimension(name.encode(), *ends) for name, *ends in dimensions]),
        len(formulas),
        _array(_CFormula, [convert(formula) for formula in formulas]),
        len(buckets),
        _array(ctypes.c_int64, [bound for bucket in buckets for bound in bucket]),
    )
