"""Lets some processes of a mesh iterate a `DataLoader` while the others do not, as when one of them evaluates.

Every iteration draws from the host's generator, even without shuffling. The processes would then shuffle the next epoch
differently. So when an iteration without a training step ends, its process asks whether all have made it. If not, it
puts its generators back as they were.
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

from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, IterableDataset, dataloader

from tarry import _paths, _seeds
from tarry._adaptations import wrap

# From the start of an iteration. A process that comes later still hears the outcome, and acts on it as the first did.
_PATIENCE_SECONDS = 5


class _Attendance(enum.Enum):
    """As in mesh/member.h."""

    NO_MESH = -1
    OPEN = 0
    ALL = 1
    SOME = 2
    LATE = 3


@dataclass
class _Iteration:
    place: str
    key: str  # The same in all processes that make it.
    deadline: float
    restore_generators: Callable[[], None]
    iterator: int = 0  # Its `id`.
    starts_workers_of: weakref.ref[DataLoader[Any]] | None = None  # Those that persist.


@dataclass
class _State:
    process: int | None = None  # The one in global mode: a forked worker has another id.
    steps: int = 0
    visits: collections.Counter[str] = field(default_factory=collections.Counter)  # Of each place, since the last step.
    current: _Iteration | None = None
    # For each place whose last iteration not all made: its key, and what takes the generators to where it left them.
    lone: dict[str, tuple[str, Callable[[], None]]] = field(default_factory=dict)
    # The loaders whose persistent workers such an iteration has started.
    started_alone: weakref.WeakSet[DataLoader[Any]] = field(default_factory=weakref.WeakSet)


_state = _State()


def install() -> None:
    _state.process = os.getpid()
    register_optimizer_step_post_hook(_note_step)
    wrap(DataLoader, "__iter__", _iterate)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _advance)


def stop() -> None:
    _state.process = _state.current = None


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(_paths.library("frontend/libtarry_mesh.so"))


def _call_roll(key: str, close: bool = False) -> _Attendance:
    return _Attendance(_library().tarry_mesh_call_roll(key.encode(), close))


def _note_step(*_: object) -> None:
    """All processes take every step, so they are all in any iteration around one."""
    _state.steps += 1
    _state.visits.clear()
    _state.current = None


def _place(loader: DataLoader[Any]) -> str:
    """Names the data and the calls that have led here. Hosts may keep the code at different paths."""
    calls = [
        (frame.f_code.co_name, line)
        for frame, line in traceback.walk_stack(sys._getframe(1))
        # Libraries such as tqdm take another way in the process that prints.
        if "-packages/" not in frame.f_code.co_filename
    ]
    data = loader.dataset
    size = len(data) if isinstance(data, Sized) and not isinstance(data, IterableDataset) else None
    return hashlib.sha256(repr((size, calls)).encode()).hexdigest()[:16]


def _iterate(original: Callable[[DataLoader[Any]], Any], loader: DataLoader[Any]) -> Any:
    if _state.process != os.getpid():
        return original(loader)
    _settle()
    place = _place(loader)
    _state.visits[place] += 1
    key = f"loader/{place}/{_state.steps}/{_state.visits[place]}"
    iteration = _Iteration(place, key, time.monotonic() + _PATIENCE_SECONDS, _seeds.save())
    _call_roll(key)
    last_key, resume_generators = _state.lone.pop(place, ("", None))
    # If the others never came last time, do not wait for them, and do not draw the same numbers again.
    if resume_generators and _call_roll(last_key) is _Attendance.SOME and _call_roll(key, True) is not _Attendance.ALL:
        resume_generators()
    elif loader in _state.started_alone:
        # The others will start workers, and draw a seed for them.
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
        _settle()


def _settle() -> None:
    """Undoes the draws of the current iteration, unless all processes have made it."""
    iteration, _state.current = _state.current, None
    if iteration is None:
        return
    pause = 0.0005
    while (attendance := _call_roll(iteration.key, time.monotonic() > iteration.deadline)) is _Attendance.OPEN:
        time.sleep(pause := min(2 * pause, 0.05))
    if attendance in (_Attendance.SOME, _Attendance.LATE):
        _state.lone[iteration.place] = iteration.key, _seeds.save()
        iteration.restore_generators()
        if iteration.starts_workers_of and (loader := iteration.starts_workers_of()) is not None:
            _state.started_alone.add(loader)
