"""Joins the mesh that the environment names, if it names one, and leaves it at exit."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import importlib
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from tarry import _loaders, _native, _paths, _seeds, _sockets

_JOINED = "TARRY_MESH_JOINED"
# They import PyTorch, and so perhaps tarry, only to start the processes that are meant.
_LAUNCHERS = {"tarry", "torchrun", "torch.distributed.run", "torch.distributed.launch"}


class _Place(ctypes.Structure):
    _fields_ = [
        ("index", ctypes.c_int32),
        ("count", ctypes.c_int32),
        ("device_count", ctypes.c_int32),
        ("needs_network", ctypes.c_int32),
        ("service", ctypes.c_char_p),
        ("address", ctypes.c_char_p),
    ]


@dataclass
class _Mode:
    per_rank: bool = False
    left: bool = False
    give_back_seeds: Callable[[], None] = lambda: None


_place, _mode = _Place(count=1), _Mode()


def process_index() -> int:
    """This process's position in the mesh, from 0."""
    return _place.index


def process_count() -> int:
    """How many processes the mesh has: 1 without one."""
    return _place.count


def device_count() -> int:
    """Of this process, in a mesh."""
    return _place.device_count


def address() -> str:
    """The IP address at which the other processes reach this one."""
    return (_place.address or b"127.0.0.1").decode()


def service() -> str:
    return _place.service.decode()


def variables(service: str, index: int, count: int) -> dict[str, str]:
    """Those that make a process a member of a mesh."""
    return {"TARRY_MESH": service, "TARRY_PROCESS_INDEX": str(index), "TARRY_NUM_PROCESSES": str(count)}


def from_local(tensor: torch.Tensor, dim: int = 0) -> torch.Tensor:
    """The tensors that all processes pass, which must have one shape and dtype, joined along `dim` on the device."""
    if not -tensor.dim() <= dim < tensor.dim():
        raise IndexError(f"cannot join along dimension {dim} of a tensor of shape {list(tensor.shape)}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError("tarry.from_local takes data, not a tensor that requires a gradient")
    dim %= tensor.dim()
    if _place.count == 1:
        return tensor.to("tarry", copy=True)
    if _mode.per_rank:
        parts = torch.empty((_place.count, *tensor.shape), dtype=tensor.dtype, device="tarry")
        importlib.import_module("tarry._ranks").world()._allgather_base(parts, tensor.to("tarry"))
        return parts.movedim(0, dim).flatten(dim, dim + 1)
    if tensor.is_complex():
        return torch.view_as_complex(from_local(torch.view_as_real(tensor.resolve_conj()), dim))

    part, size = tensor.cpu().resolve_neg(), tensor.shape[dim]
    # Each of a process's devices gets as much as every other.
    if spare := -size % _place.device_count:
        part = torch.cat([part, part.new_zeros((*part.shape[:dim], spare, *part.shape[dim + 1 :]))], dim)
    whole = torch.ops.tarry.from_parts(part.contiguous(), dim, _place.count)
    if not spare:
        return whole
    return whole.unflatten(dim, (_place.count, size + spare)).narrow(dim + 1, 0, size).flatten(dim, dim + 1)


def put(key: str, value: bytes) -> None:
    """Sets a small value in the mesh service."""
    _native.core.tarry_mesh_put(key.encode(), value, ctypes.c_int64(len(value)))


def get(key: str) -> bytes:
    """Waits for a value that some process puts."""
    size = ctypes.c_int64(1024)
    while True:
        value = ctypes.create_string_buffer(size.value)
        _native.core.tarry_mesh_get(key.encode(), value, ctypes.byref(size))
        if size.value <= len(value):
            return value.raw[: size.value]


def gather(key: str, text: str, count: int | None = None) -> list[str]:
    """What all processes, or the first `count`, give for a key that is used this once."""
    if _place.count == 1:
        return [text]
    put(f"{key}/{_place.index}", text.encode())
    return [get(f"{key}/{index}").decode() for index in range(count or _place.count)]


def join() -> None:
    if _program() in _LAUNCHERS:
        return
    _native.core.tarry_mesh_join(f"PyTorch {torch.__version__}".encode(), ctypes.byref(_place))
    if _place.count == 1:
        return
    atexit.register(_leave_at_exit, os.getpid())
    os.register_at_fork(after_in_child=lambda: _sockets.drop_connections(int(service().rpartition(":")[2])))
    # Python's copy of the environment is what most children get.
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    os.environb[_JOINED.encode()] = getenv(_JOINED.encode())
    # All take over process 0's generators, which respects a seed that was set before the import.
    if _place.index == 0:
        put("seeds", _seeds.states())
    else:
        _mode.give_back_seeds = _seeds.adopt(get("seeds"))
    _loaders.install()
    if _place.needs_network:
        importlib.import_module("tarry._gloo").connect(address())
    if _place.index == 0:
        with contextlib.suppress(OSError):
            _paths.latest_mesh().parent.mkdir(parents=True, exist_ok=True)
            _paths.latest_mesh().write_bytes(_place.service)


def become_rank() -> None:
    """Makes tensors and seeds local, for good. All processes call it together."""
    if _place.count == 1 or _mode.per_rank:
        return
    _native.core.tarry_mesh_become_rank()
    _mode.per_rank, _place.device_count = True, 1
    _loaders.stop()
    _mode.give_back_seeds()
    torch.ops.tarry.allow_any_index()


def _program() -> str:
    """The module that `python -m` is still importing or is running, or else the script's name."""
    if sys.argv[:1] == ["-m"]:
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    return spec.name if spec else Path(sys.argv[0] if sys.argv else "").name


def leave(error: BaseException | None = None) -> None:
    """Waits for the others to leave too or, after an `error`, ends the mesh for them."""
    if _place.count == 1 or _mode.left:
        return
    _mode.left, cause = True, ""
    _loaders.stop()
    if error is not None:
        frames = traceback.extract_tb(error.__traceback__)
        libraries = (str(_paths.PACKAGE), str(Path(torch.__file__).parent))
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        cause = f"ended with an exception{where}: {type(error).__name__}: {error}"
    else:
        _sockets.hang_up()
    try:
        _native.core.tarry_mesh_leave(cause.encode(errors="replace"))
    finally:
        _sockets.hang_up()


def _leave_at_exit(member: int) -> None:
    if os.getpid() != member:
        return
    try:
        leave(None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))
    except Exception:
        # The program's last steps were undone, and at exit there is no other way to fail.
        traceback.print_exc()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
