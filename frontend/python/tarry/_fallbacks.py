"""The record of the ops that PyTorch's own kernels computed."""

from __future__ import annotations

import re
import warnings
from collections import Counter

from tarry import _native
from tarry.lowering.decompose import is_left_to_pytorch

_sites: Counter[tuple[str, str, str]] = Counter()
_counts: Counter[str] = Counter()  # Since the last reset.
_warned: set[str] = set()


def count(op: str, reason: str) -> None:
    site = _native.source_line()
    _sites[op, reason, site] += 1
    _counts[op] += 1
    if op not in _warned and not is_left_to_pytorch(op):
        _warned.add(op)
        place = re.match(r"(.*?):(\d+)", site)
        message = f"tarry runs {op} on PyTorch's CPU kernel, which is slow: {reason}"
        warnings.warn_explicit(message, UserWarning, place[1] if place else "", int(place[2]) if place else 0)


def counts() -> dict[str, int]:
    return dict(_counts)


def sites() -> Counter[tuple[str, str, str]]:
    """Counts by op, reason and source line, over the whole process."""
    return _sites.copy()


def reset() -> None:
    _counts.clear()


def explain() -> str:
    lines = [
        f"  {op} at {site or 'an unknown line'}\n    {'Once' if times == 1 else f'{times} times'}, because {reason}."
        for (op, reason, site), times in _sites.most_common()
    ]
    return "\n".join(["Fell back to PyTorch's CPU kernels:", *lines] if lines else ["Nothing fell back."])
