"""Expands a call of an ATen op to the primitives of ir/ops.td. This is all that a rule needs: see docs/pytorch.md."""

from tarry.lowering.checks import require_all, require_fits
from tarry.lowering.complex_numbers import conjugate, from_pairs, from_parts, pairs_of, parts_of
from tarry.lowering.context import Unsupported, require
from tarry.lowering.number import largest, smallest
from tarry.lowering.primitives import (
    attention,
    call,
    checked,
    checked_index,
    concatenate,
    dot,
    gather,
    iota,
    positions,
    random_bits,
    scatter,
    update_slice,
    where,
    write,
)
from tarry.lowering.promotion import is_integral, promote, result_type, widen
from tarry.lowering.schema import aten, complex_rule, if_present, precondition, prims, rule
from tarry.lowering.value import Operand, Shape, Value, apply, broadcast_shapes, full

__all__ = [
    "Operand",
    "Shape",
    "Unsupported",
    "Value",
    "apply",
    "aten",
    "attention",
    "broadcast_shapes",
    "call",
    "checked",
    "checked_index",
    "complex_rule",
    "concatenate",
    "conjugate",
    "dot",
    "from_pairs",
    "from_parts",
    "full",
    "gather",
    "if_present",
    "iota",
    "is_integral",
    "largest",
    "pairs_of",
    "parts_of",
    "positions",
    "precondition",
    "prims",
    "promote",
    "random_bits",
    "require",
    "require_all",
    "require_fits",
    "result_type",
    "rule",
    "scatter",
    "smallest",
    "update_slice",
    "where",
    "widen",
    "write",
]
