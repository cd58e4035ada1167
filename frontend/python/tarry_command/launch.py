"""`tarry launch`: the processes of a mesh on this host."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import random
import re
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from tarry_common import GRACE_SECONDS, die_with, reserve_port

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_POLL_SECONDS = 0.1
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)")
# No pipe holds more, so one read empties it.
_LONGEST_LINE = 1 << 20


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("launch", help="run a script as several processes on this host")
    parser.add_argument("-n", dest="count", type=int, required=True, metavar="P", help="how many processes")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="what follows `python`; put -- before an option")

    def run(options: argparse.Namespace) -> int:
        script = options.script[options.script[:1] == ["--"] :]
        if options.count < 1 or not script:
            parser.error("give a positive number of processes, and a script")
        return launch([sys.executable, *script], options.count)

    parser.set_defaults(run=run)


def launch(command: Sequence[str], count: int) -> int:
    """Runs `count` processes as one mesh, and returns the status of the first that fails, or 0."""
    named = os.environ.get("TARRY_MESH")
    with contextlib.nullcontext(named) if named else reserve_port("127.0.0.1") as address:
        common = {
            # Sets of strings must iterate in the same order in every process.
            "PYTHONHASHSEED": str(random.randrange(1, 2**32)),
            "PYTHONUNBUFFERED": "1",
            **os.environ,
            "TARRY_MESH": address,
            "TARRY_NUM_PROCESSES": str(count),
        }
        common.pop("TARRY_MESH_JOINED", None)
        with _Job() as job:
            for index in range(count):
                job.start(index, command, {**common, "TARRY_PROCESS_INDEX": str(index)})
            return job.wait()


class _Relay:
    """Copies a pipe to one of our streams, a whole line at a time and after a prefix."""

    def __init__(self, pipe: IO[bytes], target: IO[bytes], prefix: bytes) -> None:
        self._pipe, self._target, self._prefix = pipe, target, prefix
        self._rest = b""

    def pump(self) -> bool:
        """Relays one read from the pipe. Returns False at the pipe's end."""
        data = os.read(self._pipe.fileno(), _LONGEST_LINE)
        self.write(data)
        return bool(data)

    def write(self, data: bytes) -> None:
        """Writes the complete lines of the data. Empty data flushes an unfinished line."""
        text = self._rest + data
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        lines, self._rest = _LINE.findall(text[:end]), text[end:]
        if self._rest and (not data or len(self._rest) > _LONGEST_LINE):
            lines.append(self._rest + b"\n")
            self._rest = b""
        self._target.write(b"".join(self._prefix + line for line in lines))
        self._target.flush()


class _Job(contextlib.AbstractContextManager["_Job"]):
    """Each process leads a group of its own, so that whatever it starts can be ended with it."""

    def __init__(self) -> None:
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._pipes = selectors.DefaultSelector()
        self._handlers = {number: signal.signal(number, self._forward) for number in _FORWARDED}

    def __exit__(self, *_: object) -> None:
        for index in list(self._running):
            self._reap(index)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def start(self, index: int, command: Sequence[str], variables: Mapping[str, str]) -> None:
        process = subprocess.Popen(
            command,
            env=variables,
            stdin=subprocess.DEVNULL if index else None,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=functools.partial(die_with, os.getpid()),
        )
        self._running[index] = process
        for pipe, target in ((process.stdout, sys.stdout), (process.stderr, sys.stderr)):
            assert pipe is not None
            self._pipes.register(pipe, selectors.EVENT_READ, _Relay(pipe, target.buffer, b"[%d] " % index))

    def wait(self) -> int:
        status, deadline = 0, float("inf")
        while self._running:
            self._relay(_POLL_SECONDS)
            hopeless = status and (time.monotonic() > deadline or all(map(_is_stopped, self._running.values())))
            for index, process in list(self._running.items()):
                # The process is not reaped yet, so its group's id cannot have been reused.
                if not hopeless and not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    continue
                code = self._reap(index)
                if code:
                    self._relay(0)
                    how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
                    print(f"tarry: process {index} {how}", file=sys.stderr, flush=True)
                if code and not status:
                    status, deadline = 128 - code if code < 0 else code, time.monotonic() + GRACE_SECONDS
        # A descendant that has left its group may hold a pipe open for ever.
        self._relay(0)
        for key in self._pipes.get_map().values():
            key.data.write(b"")
        return status

    def _relay(self, timeout: float) -> None:
        for key, _ in self._pipes.select(timeout):
            if not key.data.pump():
                self._pipes.unregister(key.fileobj)

    def _forward(self, number: int, _: object) -> None:
        for process in self._running.values():
            os.kill(process.pid, number)

    def _reap(self, index: int) -> int:
        process = self._running.pop(index)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return process.wait()


def _is_stopped(process: subprocess.Popen[bytes]) -> bool:
    return Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[0] == b"T"
