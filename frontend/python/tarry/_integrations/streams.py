"""Streams and events. All work runs in the order in which it was recorded, which satisfies any dependency.

So a stream is only a name, and each thread remembers its current one for the programs that ask.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
from typing import Any

import torch

_DEVICE_TYPE = torch._C._autograd.DeviceType.PrivateUse1.value
_ids = itertools.count()


class Stream(torch.Stream):
    priority: int
    # CUDA's default stream, which is the one that other libraries' kernels must use on tarry's memory.
    cuda_stream = 0

    def __new__(cls, device: Any = None, priority: int = 0, *, stream_id: int | None = None, **_: Any) -> Stream:
        stream_id = next(_ids) if stream_id is None else stream_id
        self = super().__new__(cls, stream_id=stream_id, device_index=0, device_type=_DEVICE_TYPE)
        self.priority = priority
        return self

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1

    def __enter__(self) -> Stream:
        _thread.outer.append(_thread.current)
        _thread.current = self
        return self

    def __exit__(self, *_: object) -> None:
        _thread.current = _thread.outer.pop()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream


_default = Stream()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.current: torch.Stream = _default
        self.outer: list[torch.Stream] = []


_thread = _ThreadState()


def default_stream(device: Any = None) -> Stream:
    return _default


def current_stream(device: Any = None) -> torch.Stream:
    return _thread.current


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        _thread.current = stream


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if stream is None else stream


class _EventType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch.Event) and instance.device.type == "tarry"


class Event(torch.Event, metaclass=_EventType):
    """Makes a plain `torch.Event`, since `elapsed_time` and `record_event` refuse an instance of a subclass."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> Any:
        return torch.Event("tarry", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess)
