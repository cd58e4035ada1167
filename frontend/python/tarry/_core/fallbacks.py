"""The record of the ops that PyTorch's own kernels computed."""

from __future__ import annotations

import re
import warnings
from collections import Counter, defaultdict

from tarry._core import native

# Where an op may run, and what that costs.
_ROUTES = {
    "cpu": ("PyTorch's CPU kernel", "is slow"),
    "cuda": ("PyTorch's CUDA kernel", "waits for the work before it"),
    "host": ("PyTorch's CPU kernel, through the host", "is slow"),
}

# The op, its route and the reason, and the source line.
Site = tuple[str, tuple[str, str], str]

# These two cover the whole process. The seconds begin once the op has its arguments.
by_site: Counter[Site] = Counter()
seconds_by_site: dict[Site, float] = defaultdict(float)
by_op: Counter[str] = Counter()  # Since the last reset.
_warned: set[str] = set()


def count(op: str, reason: str, route: str, seconds: float) -> None:
    site = native.source_line()
    by_site[op, (route, reason), site] += 1
    seconds_by_site[op, (route, reason), site] += seconds
    by_op[op] += 1
    if op not in _warned:
        _warned.add(op)
        place = re.match(r"(.*?):(\d+)", site)
        kernel, cost = _ROUTES[route]
        message = f"tarry runs {op} on {kernel}, which {cost}: {reason}"
        warnings.warn_explicit(message, UserWarning, place[1] if place else "", int(place[2]) if place else 0)


def kernel_of(route: str) -> str:
    return _ROUTES[route][0]


def times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def explain(calls: Counter[Site]) -> str:
    lines = []
    for route, (kernel, _) in _ROUTES.items():
        entries = [
            f"  {op} at {site or 'an unknown line'}\n    {times(count).capitalize()}, because {why}."
            for (op, (taken, why), site), count in calls.most_common()
            if taken == route
        ]
        lines += [f"Fell back to {kernel.replace('kernel', 'kernels')}:", *entries] if entries else []
    return "\n".join(lines) or "Nothing fell back."
