"""Finds the state that a function keeps on the host, which a file would freeze."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from tarry._export.capture import export_error
from tarry._export.reachable import Container, ReachableObjects


def _differ(before: Any, after: Any) -> bool:
    comparable = all(isinstance(value, numbers.Number | bytes) for value in (before, after))
    return comparable and before is not after and repr(before) != repr(after)


def _line_that_changes(reachable: ReachableObjects, read: Callable[[], Any], call: Callable[[], Any]) -> str:
    """Calls the function once more, and looks at the value after each of the user's lines."""
    start, latest, found = read(), "", ""

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal latest, found
        if found or not reachable.is_user_file(frame.f_code.co_filename):
            return None
        if _differ(start, read()):
            found = latest
        caller: FrameType | None = frame.f_back if event == "return" else frame
        while caller and not reachable.is_user_file(caller.f_code.co_filename):
            caller = caller.f_back
        if caller and event != "call":
            latest = f"{caller.f_code.co_filename}:{caller.f_lineno}"
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(previous)
    return found


def _reason(container: Container, key: Any, value: Any) -> str:
    if isinstance(container.owner, LRScheduler):
        return (
            f"{type(container.owner).__name__} counts its steps on the host, and a file would keep one learning rate; "
            "step it outside the function, and set the loaded model's state 'optimizer.lr'"
        )
    if isinstance(value, bytes):
        return (
            f"it draws from {container.name}, and a file would repeat one draw; "
            "draw with PyTorch, as in torch.rand(), or take the numbers as an input"
        )
    return (
        f"each call changes the number '{container.name_of(key)}' on the host, and a file would not; "
        "keep it in a tensor that is updated in place, or make it an input"
    )


def refuse_changes(reachable: ReachableObjects, before: Sequence[Mapping[Any, Any]], call: Callable[[], Any]) -> None:
    """Raises if a number has changed since `before`, which `reachable.entries` gave."""
    changes = [
        (container, key, value)
        for container, old, new in zip(reachable.containers, before, reachable.entries(), strict=True)
        for key, value in new.items()
        if _differ(old.get(key), value)
    ]
    if changes:
        container, key, value = max(changes, key=lambda change: isinstance(change[0].owner, LRScheduler))
        line = _line_that_changes(reachable, lambda: container.read().get(key), call)
        raise export_error(line, _reason(container, key, value))
