"""`torch_xla.debug.profiler`. Traces are those of `tarry.profile`, and the named ranges are `torch.profiler`'s."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

import tarry
from tarry.xla import processes, steps

_running: list[contextlib.ExitStack] = []
_served_ports: set[int] = set()


class ProfilerServer(NamedTuple):
    port: int


def start_server(port: int, only_on_master: bool = True) -> ProfilerServer | None:
    """Opens no socket, so only this process's own `trace` can name the port."""
    _served_ports.add(int(port))
    return ProfilerServer(int(port)) if processes.is_master_ordinal() or not only_on_master else None


def start_trace(log_dir: str | os.PathLike[str]) -> None:
    if _running:
        raise RuntimeError("a trace is already being taken")
    Path(log_dir).mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(tarry.profile(Path(log_dir, time.strftime("tarry-%Y%m%d-%H%M%S.json"))))
        _running.append(stack.pop_all())


def stop_trace() -> None:
    if not _running:
        raise RuntimeError("no trace is being taken")
    _running.pop().close()


def _require_own_server(service_addr: str) -> None:
    port = service_addr.rpartition(":")[2]
    if not port.isdecimal() or int(port) not in _served_ports:
        raise NotImplementedError(
            f"tracing {service_addr} is unsupported: only the process that has called `start_server` can trace itself"
        )


def trace(service_addr: str, logdir: str, duration_ms: int = 1000, *_: Any, delay_ms: int = 0, **__: Any) -> None:
    """Traces what this process's other threads launch. The further options tune XLA's client, and are ignored."""
    _require_own_server(service_addr)
    time.sleep(delay_ms / 1000)
    start_trace(logdir)
    try:
        time.sleep(duration_ms / 1000)
    finally:
        stop_trace()


def trace_detached(service_addr: str, *args: Any, **kwargs: Any) -> None:
    _require_own_server(service_addr)
    threading.Thread(target=trace, args=(service_addr, *args), kwargs=kwargs, name="tarry trace").start()


@contextlib.contextmanager
def named_range(name: str, **_: object) -> Iterator[None]:
    with torch.profiler.record_function(name):
        yield


@contextlib.contextmanager
def step_range(name: str, **_: object) -> Iterator[None]:
    """Also ends a step."""
    with named_range(name):
        yield
        steps.sync()
