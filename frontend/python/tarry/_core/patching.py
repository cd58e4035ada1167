"""Helpers for the modules that patch PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import torch


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function or method with `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, replacement)


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Keeps `torch.compile` from tracing the function and its callees as part of the user's program."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def on_tarry(value: Any) -> bool:
    return isinstance(value, torch.Tensor | torch.UntypedStorage) and value.device.type == "tarry"
