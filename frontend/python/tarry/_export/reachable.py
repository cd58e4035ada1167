"""The objects that a function can reach, and so may read or change when it is called."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from tarry._core import native

Entries = dict[Any, Any]

_LIBRARIES = tuple(prefix for prefix, _ in native.LIBRARY_PREFIXES)
# Library types whose instances are part of a model's state. Others, such as loggers, are not searched.
_STATEFUL = (nn.Module, Optimizer, LRScheduler, GradScaler, types.SimpleNamespace)
# A longer list or dictionary is assumed to be a data set, and its items are not searched.
_MAX_ITEMS = 10_000


def _package_of(fn: Any) -> tuple[str, ...]:
    """The path of the function's package. Empty for an `nn.Module`, whose state is in its attributes."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    owner = getattr(fn, "__self__", fn)
    name = (getattr(owner, "__module__", None) or "").partition(".")[0]
    if isinstance(owner, nn.Module) or name in ("torch", "tarry", *sys.stdlib_module_names):
        return ()
    file = getattr(sys.modules.get(name), "__file__", None)
    return (file.removesuffix("__init__.py"),) if file else ()


def _schedulers_of(optimizer: Optimizer) -> list[LRScheduler]:
    """Searches the heap for an optimizer's schedulers, if one has set its `initial_lr`."""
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
class Container:
    """An object with entries that a program can assign to: items, attributes, cells or a generator's state."""

    name: str
    read: Callable[[], Entries]
    write: Callable[[Entries], Any]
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


def _dictionary(name: str, content: dict[Any, Any], owner: Any = None) -> Container:
    def read() -> Entries:
        return dict(dict.items(content))  # A subclass may compute its items.

    def write(entries: Entries) -> None:
        now = read()
        for key in now.keys() - entries.keys():
            del content[key]
        for key, value in entries.items():
            if key not in now or now[key] is not value:
                content[key] = value

    return Container(name, read, write, owner)


def _sequence(name: str, content: Any) -> Container:
    def write(entries: Entries) -> None:
        content.clear()
        content.extend(entries.values())

    return Container(name, lambda: dict(enumerate(content)), write)


def _attributes(name: str, owner: Any, keys: Iterable[str]) -> Container:
    """The attributes of a class, a module or an object with `__slots__`. Reading them runs no property."""

    def get(key: str) -> Any:
        return vars(owner).get(key) if isinstance(owner, type | types.ModuleType) else getattr(owner, key, None)

    def write(entries: Entries) -> None:
        for key, value in entries.items():
            if get(key) is not value:
                setattr(owner, key, value)

    present = [key for key in keys if get(key) is not None and not key.startswith("__")]
    return Container(name, lambda: {key: get(key) for key in present}, write)


def _cell(name: str, cell: types.CellType) -> Container:
    return Container(name, lambda: {"": cell.cell_contents}, lambda new: setattr(cell, "cell_contents", new[""]))


def _generator(name: str, get: Callable[[], Any], put: Callable[[Any], Any]) -> Container:
    """A random generator, as one entry that holds its pickled state, which `host_state` compares like a number."""
    return Container(name, lambda: {"": pickle.dumps(get())}, lambda entries: put(pickle.loads(entries[""])))


def _random_source(name: str, source: Any) -> Container | None:
    numpy = sys.modules.get("numpy.random")
    if isinstance(source, torch.Generator) and source.device.type == "tarry":
        # `host_state` ignores a tuple. The state may change, since a file advances its random streams alike.
        return Container(name, lambda: {0: (source.get_state().tolist(),)}, lambda s: _set_state(source, s[0][0]))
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


class ReachableObjects:
    """Records each container's entries when it is first visited. An object's name is the shortest path to it."""

    def __init__(self, fn: Any) -> None:
        self._package = _package_of(fn)
        self.containers: list[Container] = []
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
        self.containers += filter(None, (_random_source(*item) for item in sources.items()))

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._seen

    def is_user_file(self, file: str) -> bool:
        """The package of the exported function is the user's even if it is installed."""
        return file.startswith(self._package) or not file.startswith(_LIBRARIES)

    def _is_user_module(self, module: Any) -> bool:
        file = getattr(module, "__file__", None)
        return self.is_user_file(file) if file else getattr(module, "__name__", "") == "__main__"

    def add(self, name: str, root: Any) -> None:
        self._queue.append((name, root))
        while self._queue:
            name, value = self._queue.popleft()
            if not isinstance(value, int | float | str | bytes | None) and value not in self:
                self._seen[id(value)] = value
                self._visit(name, value)

    def restore(self) -> None:
        # Two containers may share an entry, and the earlier one has its original value.
        for container in reversed(self.containers):
            container.restore()

    def _add_container(self, container: Container) -> None:
        self.containers.append(container)
        if len(container.original) <= _MAX_ITEMS:
            self._queue.extend((container.name_of(key), value) for key, value in container.original.items())

    def _visit(self, name: str, value: Any) -> None:
        # Unlike isinstance, this runs none of a proxy's code.
        kind = type(value)
        if issubclass(kind, Tensor):
            self.tensors.append((name, value))
        elif issubclass(kind, dict):
            self._add_container(_dictionary(name, value))
        elif kind in (list, collections.deque):
            self._add_container(_sequence(name, value))
        elif issubclass(kind, tuple):
            self._queue.extend((f"{name}.{i}", item) for i, item in enumerate(value[:_MAX_ITEMS]))
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.MethodType:
            self._queue.extend([(name, value.__self__), (name, value.__func__)])
        elif kind is functools.partial:
            self._queue.extend([(name, value.func), ("args", value.args), ("", value.keywords)])
        elif issubclass(kind, type):
            self._visit_class(value)
        elif source := _random_source(f"the random generator {name}", value):
            self.containers.append(source)
        elif issubclass(kind, _STATEFUL) or self._is_user_module(sys.modules.get(kind.__module__)):
            self._visit_instance(name, value)

    def _visit_instance(self, name: str, value: Any) -> None:
        if isinstance(value, nn.Module):
            self.modules.append((name, value))
        if isinstance(value, Optimizer):
            self.optimizers.append((name, value))
            self._queue.extend(("scheduler", scheduler) for scheduler in _schedulers_of(value))
        if type(value).__dictoffset__:
            self._add_container(_dictionary(name, vars(value), value))
        if members := [key for key, member in vars(type(value)).items() if type(member) is types.MemberDescriptorType]:
            self._add_container(_attributes(name, value, members))
        self._queue.append((name, type(value)))

    def _visit_class(self, kind: type) -> None:
        if self._is_user_module(sys.modules.get(kind.__module__)):
            self._add_container(_attributes(kind.__name__, kind, vars(kind)))
            self._queue.extend(("", base) for base in kind.__bases__)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if not self.is_user_file(code.co_filename):
            self._queue.append(("", getattr(function, "__wrapped__", None)))
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell is empty.
                self._add_container(_cell(name, cell))
        parameters = code.co_varnames[: code.co_argcount]
        defaults = zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
        self._queue.extend([*defaults, *(function.__kwdefaults__ or {}).items()])
        self._add_container(_dictionary(function.__name__, vars(function)))
        names, space = list(dict.fromkeys(_names_in(code))), function.__globals__
        used = [name for name in names if name in space]
        self._add_container(Container("", lambda: {name: space.get(name) for name in used}, space.update))
        for name in used:
            if type(space[name]) is types.ModuleType and self._is_user_module(space[name]):
                self._add_container(_attributes(name, space[name], names))

    def entries(self) -> list[Mapping[Any, Any]]:
        """The present entries of each container."""
        return [container.read() for container in self.containers]
