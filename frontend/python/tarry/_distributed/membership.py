"""Joins the mesh that the environment names, if it names one, and leaves it at exit."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tarry_common
import torch

from tarry._core import native
from tarry._distributed import data_loaders, gloo, mesh, seeds, sockets

_JOINED = "TARRY_MESH_JOINED"
# These programs import PyTorch, and so perhaps tarry, but only start the mesh's processes and must not join it.
_LAUNCHERS = {"tarry", "torchrun", "torch.distributed.run", "torch.distributed.launch"}


@dataclass
class _State:
    member: int | None = None  # The process that has joined. A fork of it has not.
    left: bool = False
    restore_seeds: Callable[[], None] = lambda: None


_state = _State()


def _join_natively() -> None:
    native.core.tarry_mesh_join(f"PyTorch {torch.__version__}".encode(), ctypes.byref(mesh.info))


def join() -> None:
    if _program() in _LAUNCHERS:
        return
    _join_natively()
    if mesh.process_count() == 1:
        return
    _state.member = os.getpid()
    atexit.register(_leave_at_exit)
    os.register_at_fork(after_in_child=lambda: sockets.drop_connections(int(mesh.service().rpartition(":")[2])))
    # The library set this variable with setenv. Children mostly inherit `os.environ`, so copy it there.
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    os.environb[_JOINED.encode()] = getenv(_JOINED.encode())
    # Every process adopts process 0's generators, which respects a seed that was set before the import.
    if mesh.process_index() == 0:
        mesh.put("seeds", seeds.states())
    else:
        _state.restore_seeds = seeds.adopt(mesh.get("seeds"))
    data_loaders.install()
    if mesh.info.needs_network:
        gloo.connect()
    if mesh.process_index() == 0:
        with contextlib.suppress(OSError):
            tarry_common.latest_mesh().parent.mkdir(parents=True, exist_ok=True)
            tarry_common.latest_mesh().write_bytes(mesh.info.service)


def become_rank() -> None:
    """Switches permanently to per-rank mode, where tensors and seeds are local. All processes must call it."""
    if mesh.process_count() == 1 or mesh.per_rank:
        return
    native.core.tarry_mesh_become_rank()
    _join_natively()  # Reads how many devices the rank has kept.
    mesh.per_rank = True
    # Only a connected rank knows of the others' devices.
    mesh.is_connected = mesh.info.device_count == 1 and len(native.devices()) == mesh.process_count()
    data_loaders.stop()
    _state.restore_seeds()
    torch.ops.tarry.allow_any_index()


def _program() -> str:
    """The module that `python -m` is still importing or is running, or else the script's name."""
    if sys.argv[:1] == ["-m"]:
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    return spec.name if spec else Path(sys.argv[0] if sys.argv else "").name


def leave(error: BaseException | None = None) -> None:
    """Waits for the others to leave too or, after an `error`, ends the mesh for them."""
    if _state.member != os.getpid() or _state.left:
        return
    _state.left, cause = True, ""
    data_loaders.stop()
    if error is not None:
        frames = traceback.extract_tb(error.__traceback__)
        libraries = (str(tarry_common.PACKAGE), str(Path(torch.__file__).parent))
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        cause = f"ended with an exception{where}: {type(error).__name__}: {error}"
    else:
        sockets.shut_down_tracked()
    try:
        native.core.tarry_mesh_leave(cause.encode(errors="replace"))
    finally:
        sockets.shut_down_tracked()


def leave_after(run: Callable[..., None], *args: object) -> None:
    """Runs the body of a child of `multiprocessing`, which may exit without `atexit`, and leaves the mesh."""
    try:
        run(*args)
    except SystemExit as request:
        # `torch.multiprocessing` reports an exception to the parent, and exits while handling it.
        with contextlib.suppress(RuntimeError) if request.code else contextlib.nullcontext():
            leave(request.__context__ if request.code else None)
        raise
    except BaseException as error:
        with contextlib.suppress(RuntimeError):
            leave(error)
        raise
    leave()


def _leave_at_exit() -> None:
    try:
        leave(None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))
    except Exception:
        # The program's last steps were undone, and at exit there is no other way to fail.
        traceback.print_exc()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
