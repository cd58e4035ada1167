"""The objects that a function can reach, and so may read or change when it is called."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import os
import pickle
import random
import site
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from tarry import _paths

Slots = dict[Any, Any]

_LIBRARIES = (
    *(f"{path}/" for path in (_paths.PACKAGE, Path(torch.__file__).parent, Path(os.__file__).parent)),
    *(f"{path}/" for path in (*site.getsitepackages(), site.getusersitepackages())),
    "<frozen ",
)
# The objects of libraries that are a part of a model's state. The others, such as loggers, are left alone.
_STATEFUL = (nn.Module, Optimizer, LRScheduler, GradScaler, types.SimpleNamespace)
# A longer list or dictionary is taken for a data set, whose items are not looked into.
_MOST_ITEMS = 10_000


def _package_of(fn: Any) -> tuple[str, ...]:
    """Where the function lies, unless it is a module's, whose state is in its attributes."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    owner = getattr(fn, "__self__", fn)
    name = (getattr(owner, "__module__", None) or "").partition(".")[0]
    if isinstance(owner, nn.Module) or name in ("torch", "tarry", *sys.stdlib_module_names):
        return ()
    file = getattr(sys.modules.get(name), "__file__", None)
    return (file.removesuffix("__init__.py"),) if file else ()


def _schedulers_of(optimizer: Optimizer) -> list[LRScheduler]:
    """An optimizer does not refer to them, but they leave a mark on it."""
    if not any("initial_lr" in group for group in optimizer.param_groups):
        return []
    schedulers = (value for value in gc.get_objects() if issubclass(type(value), LRScheduler))
    return [scheduler for scheduler in schedulers if getattr(scheduler, "optimizer", None) is optimizer]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


@dataclass
class Holder:
    """Something with slots that a program can assign to."""

    name: str
    read: Callable[[], Slots]
    write: Callable[[Slots], Any]
    owner: Any = None

    def __post_init__(self) -> None:
        self.original = self.read()

    def name_of(self, key: Any) -> str:
        if key in ("_parameters", "_buffers", "_modules", ""):
            return self.name
        return ".".join(filter(None, [self.name, str(key) if isinstance(key, str | int) else "item"]))

    def restore(self) -> None:
        now = self.read()
        if now.keys() != self.original.keys() or any(now[key] is not self.original[key] for key in now):
            self.write(self.original)


def _dictionary(name: str, content: dict[Any, Any], owner: Any = None) -> Holder:
    def read() -> Slots:
        return dict(dict.items(content))  # A subclass may compute its items.

    def write(slots: Slots) -> None:
        now = read()
        for key in now.keys() - slots.keys():
            del content[key]
        for key, value in slots.items():
            if key not in now or now[key] is not value:
                content[key] = value

    return Holder(name, read, write, owner)


def _sequence(name: str, content: Any) -> Holder:
    def write(slots: Slots) -> None:
        content.clear()
        content.extend(slots.values())

    return Holder(name, lambda: dict(enumerate(content)), write)


def _attributes(name: str, owner: Any, keys: Iterable[str]) -> Holder:
    """Of a class, a module or an object with `__slots__`, without running a property."""

    def get(key: str) -> Any:
        return vars(owner).get(key) if isinstance(owner, type | types.ModuleType) else getattr(owner, key, None)

    def write(slots: Slots) -> None:
        for key, value in slots.items():
            if get(key) is not value:
                setattr(owner, key, value)

    present = [key for key in keys if get(key) is not None and not key.startswith("__")]
    return Holder(name, lambda: {key: get(key) for key in present}, write)


def _cell(name: str, cell: types.CellType) -> Holder:
    return Holder(name, lambda: {"": cell.cell_contents}, lambda slots: setattr(cell, "cell_contents", slots[""]))


def _generator(name: str, get: Callable[[], Any], put: Callable[[Any], Any]) -> Holder:
    """Its one slot holds bytes, which compare as a number does."""
    return Holder(name, lambda: {"": pickle.dumps(get())}, lambda slots: put(pickle.loads(slots[""])))


def _random_source(name: str, source: Any) -> Holder | None:
    numpy = sys.modules.get("numpy.random")
    if isinstance(source, torch.Generator) and source.device.type == "tarry":
        # In a tuple, which is not compared: a file's streams move on just as this generator's would.
        return Holder(name, lambda: {0: (source.get_state().tolist(),)}, lambda s: _set_state(source, s[0][0]))
    if isinstance(source, torch.Generator):
        return _generator(name, lambda: source.get_state().tolist(), functools.partial(_set_state, source))
    if type(source) is random.Random or source is random:
        return _generator(name, source.getstate, source.setstate)
    if numpy and (source is numpy or isinstance(source, numpy.RandomState)):
        return _generator(name, source.get_state, source.set_state)
    if numpy and isinstance(source, numpy.Generator):
        bits = source.bit_generator
        return _generator(name, lambda: bits.state, functools.partial(setattr, bits, "state"))
    return None


def _set_state(generator: torch.Generator, state: list[int]) -> None:
    generator.set_state(torch.tensor(state, dtype=torch.uint8, device="cpu"))


class Reach:
    """Notes what each holder has when it is first met. Objects are named as the nearest code names them."""

    def __init__(self, fn: Any) -> None:
        self._package = _package_of(fn)
        self.holders: list[Holder] = []
        self.tensors: list[tuple[str, Tensor]] = []
        self.modules: list[tuple[str, nn.Module]] = []
        self.optimizers: list[tuple[str, Optimizer]] = []
        self._seen: dict[int, Any] = {}
        self._queue: collections.deque[tuple[str, Any]] = collections.deque()
        sources = {
            "PyTorch's random generator for the CPU": torch.default_generator,
            "tarry's random generator": torch.get_device_module("tarry").default_generator,
            "Python's random generator": random,
            "NumPy's random generator": sys.modules.get("numpy.random"),
        }
        self.holders += filter(None, (_random_source(*item) for item in sources.items()))

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._seen

    def is_users(self, file: str) -> bool:
        """The package of the exported function is the user's even if it is installed."""
        return file.startswith(self._package) or not file.startswith(_LIBRARIES)

    def _is_users_module(self, module: Any) -> bool:
        file = getattr(module, "__file__", None)
        return self.is_users(file) if file else getattr(module, "__name__", "") == "__main__"

    def add(self, name: str, root: Any) -> None:
        self._queue.append((name, root))
        while self._queue:
            name, value = self._queue.popleft()
            if not isinstance(value, int | float | str | bytes | None) and value not in self:
                self._seen[id(value)] = value
                self._visit(name, value)

    def restore(self) -> None:
        # Two holders may share a slot, and the earlier one knows what it first had.
        for holder in reversed(self.holders):
            holder.restore()

    def _hold(self, holder: Holder) -> None:
        self.holders.append(holder)
        if len(holder.original) <= _MOST_ITEMS:
            self._queue.extend((holder.name_of(key), value) for key, value in holder.original.items())

    def _visit(self, name: str, value: Any) -> None:
        # Unlike isinstance, this runs none of a proxy's code.
        kind = type(value)
        if issubclass(kind, Tensor):
            self.tensors.append((name, value))
        elif issubclass(kind, dict):
            self._hold(_dictionary(name, value))
        elif kind in (list, collections.deque):
            self._hold(_sequence(name, value))
        elif issubclass(kind, tuple):
            self._queue.extend((f"{name}.{i}", item) for i, item in enumerate(value[:_MOST_ITEMS]))
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.MethodType:
            self._queue.extend([(name, value.__self__), (name, value.__func__)])
        elif kind is functools.partial:
            self._queue.extend([(name, value.func), ("args", value.args), ("", value.keywords)])
        elif issubclass(kind, type):
            self._visit_class(value)
        elif source := _random_source(f"the random generator {name}", value):
            self.holders.append(source)
        elif issubclass(kind, _STATEFUL) or self._is_users_module(sys.modules.get(kind.__module__)):
            self._visit_instance(name, value)

    def _visit_instance(self, name: str, value: Any) -> None:
        if isinstance(value, nn.Module):
            self.modules.append((name, value))
        if isinstance(value, Optimizer):
            self.optimizers.append((name, value))
            self._queue.extend(("scheduler", scheduler) for scheduler in _schedulers_of(value))
        if type(value).__dictoffset__:
            self._hold(_dictionary(name, vars(value), value))
        if slots := [key for key, member in vars(type(value)).items() if type(member) is types.MemberDescriptorType]:
            self._hold(_attributes(name, value, slots))
        self._queue.append((name, type(value)))

    def _visit_class(self, kind: type) -> None:
        if self._is_users_module(sys.modules.get(kind.__module__)):
            self._hold(_attributes(kind.__name__, kind, vars(kind)))
            self._queue.extend(("", base) for base in kind.__bases__)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if not self.is_users(code.co_filename):
            self._queue.append(("", getattr(function, "__wrapped__", None)))
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It is empty.
                self._hold(_cell(name, cell))
        defaults = zip(
            reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
        )
        self._queue.extend([*defaults, *(function.__kwdefaults__ or {}).items()])
        self._hold(_dictionary(function.__name__, vars(function)))
        names, space = list(dict.fromkeys(_names_in(code))), function.__globals__
        used = [name for name in names if name in space]
        self._hold(Holder("", lambda: {name: space.get(name) for name in used}, space.update))
        for name in used:
            if type(space[name]) is types.ModuleType and self._is_users_module(space[name]):
                self._hold(_attributes(name, space[name], names))

    def slots(self) -> list[Mapping[Any, Any]]:
        """What each holder has now."""
        return [holder.read() for holder in self.holders]
