"""Says at exit that tarry was asked for but ran nothing, since such a program looks like one that tarry ran."""

from __future__ import annotations

import atexit
import multiprocessing
import os
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from tarry._core import native, stand_in
from tarry._core.patching import wrap

# A process that has imported one of these leaves the work to others.
_LAUNCHERS = ("accelerate.commands.launch", "deepspeed.launcher.runner", "tarry_command", "torch.distributed.run")

_is_silenced = False


def silence() -> None:
    """For a process that uses tarry other than by recording work."""
    global _is_silenced
    _is_silenced = True


def _start_process(original: Callable[[BaseProcess], None], process: BaseProcess) -> None:
    """A child may be a rank that does the work. A daemon, such as a DataLoader's worker, is only a helper."""
    if not process.daemon:
        silence()
    original(process)


def _speaks_for_the_job() -> bool:
    main = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    return not (
        _is_silenced
        or multiprocessing.parent_process()
        or main.startswith("torch.")
        or any(name in sys.modules for name in _LAUNCHERS)
        or any(os.environ.get(name, "0") != "0" for name in ("RANK", "LOCAL_RANK", "TARRY_PROCESS_INDEX"))
    )


def _report(request: str, process: int, first_position: int) -> None:
    if hasattr(sys, "last_value") or os.getpid() != process or not _speaks_for_the_job():
        return
    if native.core.tarry_devices_started() or native.core.tarry_position() > first_position + 1:
        return
    devices = '"cuda" or "tarry"' if stand_in.is_on else '"tarry" (it did not stand in for "cuda")'
    print(f"tarry: {request} asked for tarry, but it ran nothing: no tensor was put on {devices}", file=sys.stderr)


def _request() -> str | None:
    """What has asked for tarry, in the user's words."""
    if os.environ.get("TARRY_RUN"):
        return "`tarry run`"
    for name in ("GPU_NUM_DEVICES", "CPU_NUM_DEVICES"):
        if os.environ.get(name, "0") not in ("", "0"):
            return name
    return "TARRY_AS_CUDA" if stand_in.is_on and os.environ.get("TARRY_AS_CUDA") else None


def install() -> None:
    if request := _request():
        wrap(BaseProcess, "start", _start_process)
        atexit.register(_report, request, os.getpid(), native.core.tarry_position())
