"""The record of the ops that PyTorch's own kernels computed."""

from __future__ import annotations

import re
import warnings
from collections import Counter

from tarry._core import native

by_site: Counter[tuple[str, str, str]] = Counter()  # Counts by op, reason and source line, over the whole process.
by_op: Counter[str] = Counter()  # Since the last reset.
_warned: set[str] = set()


def count(op: str, reason: str) -> None:
    site = native.source_line()
    by_site[op, reason, site] += 1
    by_op[op] += 1
    if op not in _warned:
        _warned.add(op)
        place = re.match(r"(.*?):(\d+)", site)
        message = f"tarry runs {op} on PyTorch's CPU kernel, which is slow: {reason}"
        warnings.warn_explicit(message, UserWarning, place[1] if place else "", int(place[2]) if place else 0)


def explain() -> str:
    lines = [
        f"  {op} at {site or 'an unknown line'}\n    {'Once' if times == 1 else f'{times} times'}, because {reason}."
        for (op, reason, site), times in by_site.most_common()
    ]
    return "\n".join(["Fell back to PyTorch's CPU kernels:", *lines] if lines else ["Nothing fell back."])
