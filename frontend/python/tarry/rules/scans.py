"""Scans, which run in parallel if they are long. runtime/rows/call.h defines the routines."""

from __future__ import annotations

from collections.abc import Callable

import torch

from tarry.lowering import Value, call, full, widen

# The primitive fuses with its operand, but is parallel only across the scans. It needs many of them, or short ones.
_LEAST_LENGTH_PER_COLUMN = 256


def along(function: Callable[[Value], Value], x: Value, dim: int) -> Value:
    """Applies a function of the last dimension to `dim`. A 0-d tensor counts as a row of one element."""
    dim = x.axis(dim)
    if not x.rank:
        return function(x.unsqueeze(0)).reshape(())
    order = [*range(dim), *range(dim + 1, x.rank), dim]
    return function(x.permute(order)).permute(map(order.index, range(x.rank)))


def scan(combiner: str, x: Value, dim: int) -> Value:
    """Like `Value.scan`. Floats are combined in float64 either way."""
    if x.count(dim) < _LEAST_LENGTH_PER_COLUMN * x.count(range(x.axis(dim) + 1, x.rank)) or not x.count():
        return x.scan(combiner, dim)

    def scan_rows(rows: Value) -> Value:
        return call(f"scan.{combiner}", [rows], [(rows.shape, rows.dtype)], batch_dims=rows.rank - 1)[0]

    return along(scan_rows, widen(x) if x.dtype.is_floating_point else x.to(torch.int64), dim).to(x.dtype)


def true_positions(mask: Value, count: int) -> Value:
    """The flat positions of the first `count` true elements. The mask's size stands for any that are missing."""
    if not mask.count() or not count:
        return full([count], 0, torch.int64)
    return call("scan.nonzero", [mask.reshape([mask.count()])], [([count], torch.int64)])[0]


def coordinates(flat: Value, of: Value) -> list[Value]:
    """The position in each dimension of the elements at `flat`."""
    outer = [*(flat / of.count(range(d, of.rank)) for d in range(1, of.rank)), flat]
    return [outer[0], *(outer[d] - outer[d - 1] * of.shape[d] for d in range(1, of.rank))]
