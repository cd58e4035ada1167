"""`tarry.launch`: a process for each device, in per-rank mode."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import pickle
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import tarry
from tarry import _mesh, _ranks

_launches = itertools.count()


class _Failure(NamedTuple):
    time: float
    pickled: bytes
    traceback: str


class RankTraceback(Exception):
    """Where a rank raised the exception that this is the cause of."""


def launch(fn: Callable[..., object], args: Sequence[Any] = (), *, start_method: str = "spawn") -> None:
    """Calls `fn(index, *args)` once for each device, each in a process of its own whose tensors are local.

    Where each process already has one device, and under torchrun, that is this process. Otherwise they are its
    children, for which `fn` and `args` are pickled, and the first failure among them is raised here.
    """
    count = children()
    if count:
        _supervise(fn, args, count, start_method)
    else:
        _ranks.enter()
        fn(_mesh.process_index(), *args)


def children() -> int:
    """How many processes `launch` would start."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return 0
    if _mesh.process_count() > 1:
        count = _mesh.device_count()
    else:
        # Asking would start the devices here. It does have the right words for a bad setting.
        settings = list(filter(None, map(os.environ.get, ("GPU_NUM_DEVICES", "CPU_NUM_DEVICES")))) or ["1"]
        sound = len(settings) == 1 and settings[0].isdecimal() and 1 <= int(settings[0]) <= 256
        count = int(settings[0]) if sound else len(tarry.devices())
    return count if count > 1 else 0


def _supervise(fn: Callable[..., object], args: Sequence[Any], count: int, start_method: str) -> None:
    from tarry_command.launch import GRACE_SECONDS

    if start_method not in ("spawn", "fork"):
        raise ValueError(f"start_method must be 'spawn' or 'fork', not {start_method!r}")
    context: Any = multiprocessing.get_context(start_method)
    address, first = _ranks.new_address(f"launch {next(_launches)}"), _mesh.process_index() * count
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, len(os.sched_getaffinity(0)) // count))
    common = {_ranks.LAUNCHED: "1", "OMP_NUM_THREADS": threads}
    if os.environ.get("CPU_NUM_DEVICES"):
        common["CPU_NUM_DEVICES"] = "1"

    ranks: dict[int, tuple[BaseProcess, Connection]] = {}
    try:
        for index in range(first, first + count):
            variables = common | _mesh.variables(address, index, count * _mesh.process_count())
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_run_rank, args=(fn, args, variables, os.getpid(), writer))
            with writer, _environment(variables):
                process.start()
            ranks[index] = process, reader
        _await(ranks, GRACE_SECONDS)
    finally:
        for process, reader in ranks.values():
            process.kill()
            process.join()
            reader.close()


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """A spawned child imports the script, and so joins, before it is told anything."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def _await(ranks: Mapping[int, tuple[BaseProcess, Connection]], grace_seconds: float) -> None:
    """Raises the first failure, once the other ranks have had the time to hear of it and to save their work."""
    failures: dict[int, _Failure] = {}
    crashes: dict[int, int] = {}
    running, listening = dict(ranks), {reader: index for index, (_, reader) in ranks.items()}
    deadline = float("inf")
    while running and time.monotonic() < deadline:
        # A descendant may hold a process's sentinel open, so this looks for itself now and then.
        wait([*listening, *(process.sentinel for process, _ in running.values())], timeout=1)
        ended = {index: process.exitcode for index, (process, _) in running.items() if process.exitcode is not None}
        for reader in [reader for reader in listening if reader.poll()]:
            index = listening.pop(reader)
            with contextlib.suppress(EOFError, OSError):
                failures[index] = reader.recv()
        for index, status in ended.items():
            del running[index]
            if status and index not in failures:
                crashes[index] = status
        if failures or crashes:
            deadline = min(deadline, time.monotonic() + grace_seconds)

    for index, status in crashes.items():
        how = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        raise RuntimeError(f"process {index} on {os.uname().nodename} {how}")
    if failures:
        index, failure = min(failures.items(), key=lambda item: item[1].time)
        try:
            error = pickle.loads(failure.pickled)
        except Exception:
            error = RuntimeError(failure.traceback.splitlines()[-1])
        raise error from RankTraceback(f"in process {index} on {os.uname().nodename}\n{failure.traceback}")


def _run_rank(
    fn: Callable[..., object], args: Sequence[Any], variables: Mapping[str, str], parent: int, pipe: Connection
) -> None:
    from tarry_command.launch import die_with

    die_with(parent)
    error = None
    try:
        if _mesh.process_count() == 1:
            os.environ.update(variables)
            _ranks.start()
        try:
            fn(_mesh.process_index(), *args)
        except SystemExit as request:
            if request.code:
                raise
        _mesh.leave()
    except BaseException as raised:
        error, pickled = raised, b""
        with contextlib.suppress(Exception):
            pickled = pickle.dumps(error)
        pipe.send(_Failure(time.monotonic(), pickled, traceback.format_exc()))
    if error is not None:
        # A rank that asks to exit has not spoilt the others' work.
        with contextlib.suppress(Exception):
            _mesh.leave(None if isinstance(error, SystemExit) else error)
        raise SystemExit(1)
