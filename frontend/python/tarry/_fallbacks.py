"""The record of the ops that PyTorch's own kernels computed."""

from __future__ import annotations

import warnings
from collections import Counter

from tarry import _native
from tarry.lowering.decompose import is_left_to_pytorch

_sites: Counter[tuple[str, str, str]] = Counter()
_warned: set[str] = set()


def count(op: str, reason: str) -> None:
    site = _native.source_line()
    _sites[op, reason, site] += 1
    if op not in _warned and not is_left_to_pytorch(op):
        _warned.add(op)
        file, _, line = site.rpartition(":")
        message = f"tarry runs {op} on PyTorch's CPU kernel, which is slow: {reason}"
        warnings.warn_explicit(message, UserWarning, file, int(line or 0))


def counts() -> dict[str, int]:
    totals: Counter[str] = Counter()
    for (op, _, _), times in _sites.items():
        totals[op] += times
    return dict(totals)


def reset() -> None:
    _sites.clear()


def explain() -> str:
    lines = [f"  {times} x {op} at {site or '?'}: {reason}" for (op, reason, site), times in _sites.most_common()]
    return "\n".join(["Fell back to PyTorch's CPU kernels:", *lines] if lines else ["Nothing fell back."])
