"""The settings of PyTorch under which a function is recorded."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

_OTHER_DEVICES = ("cpu", "cuda")


def _replace(stack: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _claim_to_be_compiling(stack: contextlib.ExitStack) -> None:
    """While `torch.compiler.is_compiling()`, libraries skip the shortcuts that read their inputs back."""
    if session := getattr(torch.compiler, "_compile_session_context", None):
        stack.enter_context(session())
    else:  # Older releases keep one flag for all threads.
        _replace(stack, torch.compiler, "_is_compiling_flag", True)


def _redirect_autocast(stack: contextlib.ExitStack) -> None:
    for kind in filter(torch.is_autocast_enabled, _OTHER_DEVICES):
        stack.enter_context(torch.autocast("tarry", torch.get_autocast_dtype(kind)))
    initialize = torch.autocast.__init__

    def redirected(self: Any, device_type: str, dtype: torch.dtype | None = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "meta":
            device_type = "tarry"
        elif device_type in _OTHER_DEVICES:
            device_type, dtype = "tarry", dtype or torch.get_autocast_dtype(device_type)
        initialize(self, device_type, dtype, *args, **kwargs)

    _replace(stack, torch.autocast, "__init__", redirected)


@contextlib.contextmanager
def redirecting(for_other_device: bool = True) -> Iterator[None]:
    """Sends all of a function's work to tarry's recording."""
    with contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if for_other_device:
            _redirect_autocast(stack)
        # Autocast's cached casts of the weights must not outlive one call.
        torch.clear_autocast_cache()
        stack.callback(torch.clear_autocast_cache)
        yield


@contextlib.contextmanager
def recording(for_other_device: bool) -> Iterator[None]:
    """The same for an export, which must read no input."""
    with contextlib.ExitStack() as stack:
        _claim_to_be_compiling(stack)
        stack.enter_context(redirecting(for_other_device))
        yield
