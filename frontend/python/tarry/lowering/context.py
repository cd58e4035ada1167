"""The state of the trace in progress, and the ways in which it can end early."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


class Unsupported(Exception):
    """The call is valid but has no lowering, so it falls back. The message says why."""


def require(condition: object, message: str) -> None:
    """Rejects an invalid call. It falls back, and PyTorch's kernel raises its own error."""
    if not condition:
        raise ValueError(message)


@dataclass
class Context:
    """`Number` and `Value` depend on this module, so fields that hold them are typed `Any`."""

    # Whether decompositions see sizes and scalars as expressions, or only their values in the traced call.
    symbolic: bool
    # The `Number`s on which the trace has branched: the template holds while they keep their values.
    guards: dict[int, Any] = field(default_factory=dict)
    # Every `Number` so far, by its expression.
    numbers: dict[Any, Any] = field(default_factory=dict)
    # The seed and stream of a random op, and how many times it has drawn from them.
    random: tuple[Any, Any] | None = None
    draws: int = 0
    # The old and the new `Value` of each argument that the running rule has written.
    writes: list[tuple[Any, Any]] = field(default_factory=list)
    # A 0-d bool `Value` for each check on the arguments' elements. It is true, or the execution has failed.
    checks: list[Any] = field(default_factory=list)
    # The ops whose decompositions are running.
    decomposing: list[Any] = field(default_factory=list)


current: ContextVar[Context] = ContextVar("current")
