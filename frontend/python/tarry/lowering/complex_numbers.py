"""Complex values, and their expansion to real primitives.

The compiler has no complex dtypes. A rule may still use them, because a finished trace is rewritten without them. In
memory a complex tensor is its *pairs*: a real tensor with a last dimension of 2, as `torch.view_as_real` gives.

Each complex value is brought into one of two forms, whose operands are real: "view_as_complex" of its pairs, or
"complex" of its two parts. Data movement works on the pairs, and arithmetic on the parts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tarry.lowering.context import Unsupported, require
from tarry.lowering.primitives import concatenate
from tarry.lowering.value import Value, full, needed_for

# The scalar functions of complex operands, by name. rules/complex_functions.py fills this in.
FUNCTIONS: dict[str, Callable[..., Value]] = {}


def from_parts(real: Value, imaginary: Value) -> Value:
    require(real.dtype == imaginary.dtype and real.shape == imaginary.shape, "the parts do not match")
    return Value("complex", [real, imaginary], real.shape, _complex_dtype(real))


def from_pairs(pairs: Value) -> Value:
    require(pairs.shape[-1] == 2, "the last dimension does not hold pairs")
    return Value("view_as_complex", [pairs], pairs.shape[:-1], _complex_dtype(pairs))


def _complex_dtype(part: Value) -> torch.dtype:
    require(part.dtype in (torch.float16, torch.float32, torch.float64), "no complex dtype has such parts")
    return part.dtype.to_complex()


def pairs_of(z: Value) -> Value:
    require(z.dtype.is_complex, "it takes complex numbers")
    if z.primitive == "view_as_complex":
        return z.operands[0]
    if z.primitive == "complex":
        return concatenate([part.unsqueeze(-1) for part in z.operands], -1)
    return Value("view_as_real", [z], (*z.shape, 2), z.dtype.to_real())


def parts_of(z: Value) -> tuple[Value, Value]:
    """The real and the imaginary part."""
    if z.primitive == "complex":
        return z.operands[0], z.operands[1]
    pairs = pairs_of(z)
    return pairs.slice(-1, 0, 1).squeeze(-1), pairs.slice(-1, 1, 1).squeeze(-1)


def conjugate(z: Value) -> Value:
    real, imaginary = parts_of(z)
    return from_parts(real, -imaginary)


def expand(roots: Sequence[Value]) -> list[Value]:
    """`roots`, computed by real primitives alone. A complex one becomes its pairs."""
    replaced: dict[int, Value] = {}
    for value in needed_for(roots):
        if value.serial in replaced:  # A further result of a call.
            continue
        operands = [replaced.get(x.serial, x) for x in value.operands]
        if any(x.dtype.is_complex for x in (value, *operands)):
            replaced[value.serial] = _expanded(value, operands)
        elif any(x.serial in replaced for x in value.operands):
            copy = replaced[value.serial] = _like(value, operands)
            copy.further_results = [_like(result, [copy]) for result in value.further_results]
            replaced.update(zip((x.serial for x in value.further_results), copy.further_results, strict=True))
    results = [replaced.get(root.serial, root) for root in roots]
    return [pairs_of(result) if result.dtype.is_complex else result for result in results]


def _like(value: Value, operands: Sequence[Value]) -> Value:
    """The primitive of `value` on real operands."""
    return Value(value.primitive, operands, value.shape, value.dtype.to_real(), **value.attributes)


def _expanded(value: Value, operands: Sequence[Value]) -> Value:
    """The primitive of `value` on `operands`, which have been expanded."""
    name = value.attributes.get("function", value.primitive)
    is_linear = value.attributes.get("combiner", "add") in ("add", "replace")
    has_parts = any(x.primitive == "complex" for x in operands)
    match name:
        case "complex":
            return from_parts(*operands)
        case "view_as_complex":
            return from_pairs(*operands)
        case "view_as_real":
            return pairs_of(*operands)
        case "convert":
            return _convert(operands[0], value.dtype)
        case "dot":
            return _dot(operands[0], operands[1], value.attributes)
        case "reduce" | "scan" if is_linear:
            return _on_parts(value, operands)
        case "reindex" | "reshape" | "slice" | "neg" | "add" | "sub" | "select":
            return _on_parts(value, operands) if has_parts else _on_pairs(value, operands)
        case "concatenate" | "update_slice" | "gather" | "scatter" | "place" if is_linear:
            return _on_pairs(value, operands)
        case _ if name in FUNCTIONS:
            return FUNCTIONS[name](*operands)
    raise Unsupported(f"{value.attributes.get('combiner', name)} is not lowered for complex numbers")


def _on_parts(value: Value, operands: Sequence[Value]) -> Value:
    columns = [parts_of(x) if x.dtype.is_complex else (x, x) for x in operands]
    return from_parts(*(_like(value, parts) for parts in zip(*columns, strict=True)))


def _on_pairs(value: Value, operands: Sequence[Value]) -> Value:
    """Passes the last dimension through. A real operand, which holds indices or conditions, serves both parts."""
    attributes = dict(value.attributes)
    if "dims" in attributes:
        attributes["dims"] = [*attributes["dims"], operands[1].rank if value.primitive == "scatter" else value.rank]
    if "offsets" in attributes:
        attributes |= {"offsets": [*attributes["offsets"], 0], "strides": [*attributes["strides"], 1]}
    pairs = [pairs_of(x) if x.dtype.is_complex else x.reindex([*x.shape, 2], range(x.rank)) for x in operands]
    return from_pairs(Value(value.primitive, pairs, (*value.shape, 2), value.dtype.to_real(), **attributes))


def _convert(x: Value, dtype: torch.dtype) -> Value:
    part = dtype.to_real()
    if not x.dtype.is_complex:
        return from_parts(x.to(part), full(x.shape, 0, part))
    if dtype.is_complex and x.primitive == "view_as_complex":
        return from_pairs(pairs_of(x).to(part))
    real, imaginary = (y.to(part) for y in parts_of(x))
    if dtype.is_complex:
        return from_parts(real, imaginary)
    return real | imaginary if dtype == torch.bool else real


def _dot(a: Value, b: Value, attributes: dict[str, Any]) -> Value:
    """One real product of the pairs of `a`, for which each element x + iy of `b` becomes [[x, y], [-y, x]]."""
    *batch, rows, depth = a.shape
    columns = b.shape[-1]
    x, y = (part.unsqueeze(-2) for part in parts_of(b))
    blocks = pairs_of(from_parts(concatenate([x, -y], -2), concatenate([y, x], -2)))
    blocks = blocks.reshape([*batch, 2 * depth, 2 * columns])
    operands = [pairs_of(a).reshape([*batch, rows, 2 * depth]), blocks]
    product = Value("dot", operands, (*batch, rows, 2 * columns), blocks.dtype, **attributes)
    return from_pairs(product.reshape([*batch, rows, columns, 2]))
