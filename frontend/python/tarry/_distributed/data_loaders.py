"""Lets some processes of a mesh iterate a `DataLoader` while the others do not, as when one of them evaluates.

Every iteration draws from the host's generator, even without shuffling. The processes would then shuffle the next epoch
differently. So when an iteration without a training step ends, its process asks whether every process has run it.
If not, it restores its generators.
"""

from __future__ import annotations

import collections
import ctypes
import enum
import functools
import hashlib
import os
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from typing import Any

import tarry_common
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, IterableDataset, dataloader

from tarry._core.patching import wrap
from tarry._distributed import seeds

# Counted from the start of an iteration. A process that arrives later still gets the outcome, and acts on it.
_TIMEOUT_SECONDS = 5


class _Participation(enum.Enum):
    """Which processes have run an iteration. The values are those of mesh/service/link.h."""

    NO_MESH = -1
    OPEN = 0
    ALL = 1
    SOME = 2
    LATE = 3


@dataclass
class _Iteration:
    site: str
    key: str  # The same in all processes that run this iteration.
    deadline: float
    restore_generators: Callable[[], None]
    iterator: int = 0  # The iterator's `id`.
    starts_workers_of: weakref.ref[DataLoader[Any]] | None = None  # Only for persistent workers.


@dataclass
class _State:
    process: int | None = None  # The pid of the process in global mode. A forked worker has another.
    steps: int = 0
    visits: collections.Counter[str] = field(default_factory=collections.Counter)  # By call site, since the last step.
    current: _Iteration | None = None
    # For each call site whose last iteration only some processes ran: its key, and a function that redoes its draws.
    partial: dict[str, tuple[str, Callable[[], None]]] = field(default_factory=dict)
    # The loaders whose persistent workers such an iteration has started.
    started_alone: weakref.WeakSet[DataLoader[Any]] = field(default_factory=weakref.WeakSet)


_state = _State()


def install() -> None:
    _state.process = os.getpid()
    register_optimizer_step_post_hook(_count_step)
    wrap(DataLoader, "__iter__", _iterate)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _advance)


def stop() -> None:
    _state.process = _state.current = None


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(tarry_common.library("frontend/libtarry_mesh.so"))


def _poll(key: str, close: bool = False) -> _Participation:
    return _Participation(_library().tarry_mesh_call_roll(key.encode(), close))


def _count_step(*_: object) -> None:
    """Every process takes every step, so an iteration that contains a step needs no poll."""
    _state.steps += 1
    _state.visits.clear()
    _state.current = None


def _call_site(loader: DataLoader[Any]) -> str:
    """Hashes the data set's size and the call stack, without file paths, which may differ between hosts."""
    calls = [
        (frame.f_code.co_name, line)
        for frame, line in traceback.walk_stack(sys._getframe(1))
        # Libraries such as tqdm take another code path in the process that prints.
        if "-packages/" not in frame.f_code.co_filename
    ]
    data = loader.dataset
    size = len(data) if isinstance(data, Sized) and not isinstance(data, IterableDataset) else None
    return hashlib.sha256(repr((size, calls)).encode()).hexdigest()[:16]


def _iterate(original: Callable[[DataLoader[Any]], Any], loader: DataLoader[Any]) -> Any:
    if _state.process != os.getpid():
        return original(loader)
    _finish_iteration()
    site = _call_site(loader)
    _state.visits[site] += 1
    key = f"loader/{site}/{_state.steps}/{_state.visits[site]}"
    iteration = _Iteration(site, key, time.monotonic() + _TIMEOUT_SECONDS, seeds.save())
    _poll(key)
    last_key, resume_generators = _state.partial.pop(site, ("", None))
    # If the other processes skipped this site last time, do not wait for them, and do not repeat the same draws.
    if resume_generators and _poll(last_key) is _Participation.SOME and _poll(key, True) is not _Participation.ALL:
        resume_generators()
    elif loader in _state.started_alone:
        # The other processes will start workers and draw a seed for them, so this one must too.
        _state.started_alone.remove(loader)
        loader._iterator = None
    if loader.persistent_workers and loader._iterator is None:
        iteration.starts_workers_of = weakref.ref(loader)
    iterator = original(loader)
    iteration.iterator, _state.current = id(iterator), iteration
    weakref.finalize(iterator, _end, id(iterator)).atexit = False
    return iterator


def _advance(original: Callable[[Any], Any], iterator: Any) -> Any:
    try:
        return original(iterator)
    except StopIteration:
        _end(id(iterator))
        raise


def _end(iterator: int) -> None:
    if _state.current and _state.current.iterator == iterator and _state.process == os.getpid():
        _finish_iteration()


def _finish_iteration() -> None:
    """Undoes the random draws of the current iteration, unless every process has run it."""
    iteration, _state.current = _state.current, None
    if iteration is None:
        return
    pause = 0.0005
    while (participation := _poll(iteration.key, time.monotonic() > iteration.deadline)) is _Participation.OPEN:
        time.sleep(pause := min(2 * pause, 0.05))
    if participation in (_Participation.SOME, _Participation.LATE):
        _state.partial[iteration.site] = iteration.key, seeds.save()
        iteration.restore_generators()
        if iteration.starts_workers_of and (loader := iteration.starts_workers_of()) is not None:
            _state.started_alone.add(loader)
