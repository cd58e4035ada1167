"""`tarry.launch`: a process for each device, in per-rank mode."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from tarry_common import GRACE_SECONDS, die_with

from tarry._core import native
from tarry._distributed import membership, mesh, ranks, sharing

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

# Each child by its index, with the pipe on which it reports a failure.
_Processes = dict[int, tuple[BaseProcess, Connection]]

_launches = itertools.count()


class _Failure(NamedTuple):
    time: float
    pickled: bytes
    traceback: str


class RankTraceback(Exception):
    """The traceback of a rank's exception, attached as the cause when the parent raises it again."""


def launch(fn: Callable[..., object], args: Sequence[Any] = (), *, start_method: str = "spawn") -> None:
    """Calls `fn(index, *args)` once for each device, each in a process of its own whose tensors are local.

    Where each process already has one device, and under torchrun, that is this process. Otherwise they are its
    children, for which `fn` and `args` are pickled, and the first failure among them is raised here.
    """
    count = child_count()
    if count:
        _supervise(fn, args, count, start_method)
    else:
        ranks.enter()
        fn(mesh.process_index(), *args)


def child_count() -> int:
    """How many processes `launch` would start."""
    if "TORCHELASTIC_RUN_ID" in os.environ or mesh.per_rank:
        return 0
    if mesh.process_count() > 1:
        count = mesh.info.device_count
    else:
        # `devices()` would start the devices in the parent, so it is called only to report a bad setting.
        settings = list(filter(None, map(os.environ.get, ("GPU_NUM_DEVICES", "CPU_NUM_DEVICES")))) or ["1"]
        valid = len(settings) == 1 and settings[0].isdecimal() and 1 <= int(settings[0]) <= 256
        count = int(settings[0]) if valid else len(native.devices())
    return count if count > 1 else 0


def _supervise(fn: Callable[..., object], args: Sequence[Any], count: int, start_method: str) -> None:
    if start_method not in ("spawn", "fork"):
        raise ValueError(f"start_method must be 'spawn' or 'fork', not {start_method!r}")
    # A fork of a mesh member would inherit that member's identity.
    context: Any = multiprocessing.get_context(start_method if mesh.process_count() == 1 else "spawn")
    address, first = ranks.new_address(f"launch {next(_launches)}"), mesh.process_index() * count
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, len(os.sched_getaffinity(0)) // count))
    common = {ranks.LAUNCHED: "1", "OMP_NUM_THREADS": threads}
    if os.environ.get("CPU_NUM_DEVICES"):
        common["CPU_NUM_DEVICES"] = "1"

    processes: _Processes = {}
    forwarded = _forward_signals(processes)
    inherited = forwarded if context.get_start_method() == "fork" else []
    try:
        for index in range(first, first + count):
            variables = common | mesh.variables(address, index, count * mesh.process_count())
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_run_rank, args=(fn, args, variables, os.getpid(), inherited, writer))
            with writer, sharing.environment(variables):
                process.start()
            processes[index] = process, reader
        _wait_for_ranks(processes)
    except KeyboardInterrupt:
        # The terminal has sent the children SIGINT too. A second interruption does not wait for them.
        deadline = time.monotonic() + GRACE_SECONDS
        for process, _ in processes.values():
            process.join(max(deadline - time.monotonic(), 0))
        raise
    finally:
        _restore_signals(forwarded)
        for process, reader in processes.values():
            process.kill()
            process.join()
            reader.close()


def _forward_signals(processes: _Processes) -> list[signal.Signals]:
    """Forwards, and returns, the signals that would kill this process and its children before they can save."""

    def forward(number: int, frame: object) -> None:
        for process, _ in processes.values():
            if process.pid and process.exitcode is None:
                os.kill(process.pid, number)

    if threading.current_thread() is not threading.main_thread():
        return []
    numbers = [number for number in _FORWARDED if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, forward)
    return numbers


def _restore_signals(numbers: Sequence[signal.Signals]) -> None:
    for number in numbers:
        signal.signal(number, signal.SIG_DFL)


def _wait_for_ranks(processes: _Processes) -> None:
    """Raises the first failure, once the other ranks have had the time to hear of it and to save their work."""
    failures: dict[int, _Failure] = {}
    crashes: dict[int, int] = {}
    running, listening = dict(processes), {reader: index for index, (_, reader) in processes.items()}
    deadline = float("inf")
    while running and time.monotonic() < deadline:
        # A descendant may hold a process's sentinel open, so exit codes are also polled every second.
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
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)

    host, error, cause = os.uname().nodename, None, None
    if failures:
        index, failure = min(failures.items(), key=lambda item: item[1].time)
        cause = RankTraceback(f"in process {index} on {host}\n{failure.traceback}")
        try:
            error = pickle.loads(failure.pickled)
        except Exception:
            error = RuntimeError(failure.traceback.splitlines()[-1])
    if crashes:
        # A crash takes precedence, since its order relative to the exception is unknown.
        index, status = next(iter(crashes.items()))
        how = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        error = RuntimeError(f"process {index} on {host} {how}")
    if error is not None:
        raise error from cause


def _run_rank(
    fn: Callable[..., object],
    args: Sequence[Any],
    variables: Mapping[str, str],
    parent: int,
    inherited: Sequence[signal.Signals],
    pipe: Connection,
) -> None:
    die_with(parent)
    _restore_signals(inherited)
    error = None
    try:
        if mesh.process_count() == 1:
            os.environ.update(variables)
            ranks.start()
        try:
            fn(mesh.process_index(), *args)
        except SystemExit as request:
            if request.code:
                raise
        membership.leave()
    except BaseException as raised:
        error, pickled = raised, b""
        with contextlib.suppress(Exception):
            pickled = pickle.dumps(error)
        pipe.send(_Failure(time.monotonic(), pickled, traceback.format_exc()))
    if error is not None:
        # `SystemExit` does not end the mesh for the other ranks.
        with contextlib.suppress(Exception):
            membership.leave(None if isinstance(error, SystemExit) else error)
        raise SystemExit(1)
