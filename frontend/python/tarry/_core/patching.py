"""Helpers for the modules that patch PyTorch and other libraries."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from tarry._core import stand_in

_ON_DEVICES = (torch.Tensor, torch.UntypedStorage)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function or method with `wrapper`, which gets the original as its first argument."""
    setattr(owner, name, _wrapped(getattr(owner, name), wrapper))


def adapt(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Like `wrap`, for a library whose code may change. Raises if the name is missing or its signature does not fit.

    The wrapper must name the parameters that it uses as the original does. A property, static method or class method
    stays one. Copies that other modules have made with `from ... import` are replaced too.
    """
    member = inspect.getattr_static(owner, name)
    if isinstance(member, functools.cached_property):
        member.func = _checked(member.func, wrapper)
    elif isinstance(member, property) and member.fget:
        setattr(owner, name, member.getter(_checked(member.fget, wrapper)))
    elif isinstance(member, staticmethod | classmethod):
        setattr(owner, name, type(member)(_checked(member.__func__, wrapper)))
    elif isinstance(owner, ModuleType):
        replace(owner, name, _checked(member, wrapper))
    else:
        setattr(owner, name, _checked(member, wrapper))


def replace(owner: ModuleType, name: str, replacement: Any) -> None:
    """Replaces a module's variable, and the copies that other modules have made with `from ... import`."""
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            variables = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
            if variables.get(name) is original:
                variables[name] = replacement


def _wrapped(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return replacement


def _checked(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    actual = inspect.signature(original)
    expected = list(inspect.signature(wrapper).parameters.values())[1:]
    positional = [p.name for p in expected if p.kind is p.POSITIONAL_OR_KEYWORD]
    named = {p.name for p in expected if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    takes_others = len(named) < len(expected)
    names = list(actual.parameters)
    if names[: len(positional)] != positional or not (named <= set(names) if takes_others else named == set(names)):
        raise TypeError(f"{original.__qualname__} now takes ({', '.join(names)})")
    replacement = _wrapped(original, wrapper)
    if hasattr(original, "cache_clear"):  # It may have answered before tarry was loaded.
        original.cache_clear()
        vars(replacement)["cache_clear"] = original.cache_clear
    return replacement


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Keeps `torch.compile` from tracing the function and its callees as part of the user's program."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def on_tarry(value: Any) -> bool:
    return isinstance(value, _ON_DEVICES) and value.device.type == "tarry"


def means_tarry(device: Any) -> bool:
    """Whether a device, given in any of the ways that libraries take one, is tarry or what tarry stands in for."""
    if isinstance(device, int):
        return stand_in.is_on and device >= 0
    kind = str(device).partition(":")[0]
    return kind == "tarry" or (stand_in.is_on and kind == "cuda")
