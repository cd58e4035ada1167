"""Joins the mesh that the environment names, if it names one, and leaves it at exit."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import importlib
import json
import os
import random
import socket
import sys
import traceback
from pathlib import Path

import torch

from tarry import _device_module, _native, _paths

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


_place = _Place(count=1)


def process_index() -> int:
    """This process's position in the mesh, from 0."""
    return _place.index


def process_count() -> int:
    """How many processes the mesh has: 1 without one."""
    return _place.count


def from_local(tensor: torch.Tensor, dim: int = 0) -> torch.Tensor:
    """The tensors that all processes pass, which must have one shape and dtype, joined along `dim` on the device."""
    if not -tensor.dim() <= dim < tensor.dim():
        raise IndexError(f"cannot join along dimension {dim} of a tensor of shape {list(tensor.shape)}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError("tarry.from_local takes data, not a tensor that requires a gradient")
    dim %= tensor.dim()
    if _place.count == 1:
        return tensor.to("tarry", copy=True)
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


def join() -> None:
    if _program() in _LAUNCHERS:
        return
    _native.core.tarry_mesh_join(f"PyTorch {torch.__version__}".encode(), ctypes.byref(_place))
    if _place.count == 1:
        return
    atexit.register(_leave, os.getpid())
    os.register_at_fork(after_in_child=_drop_connections)
    # Python's copy of the environment is what most children get.
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    os.environb[_JOINED.encode()] = getenv(_JOINED.encode())
    _agree_on_seeds()
    if _place.needs_network:
        importlib.import_module("tarry._gloo").connect(_place.address.decode())
    if _place.index == 0:
        with contextlib.suppress(OSError):
            _paths.latest_mesh().parent.mkdir(parents=True, exist_ok=True)
            _paths.latest_mesh().write_bytes(_place.service)


def _program() -> str:
    """The module that `python -m` is still importing or is running, or else the script's name."""
    if sys.argv[:1] == ["-m"]:
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    return spec.name if spec else Path(sys.argv[0] if sys.argv else "").name


def _agree_on_seeds() -> None:
    """All take over the state of process 0's generators, which respects a seed that was set before the import."""
    try:
        numpy = importlib.import_module("numpy.random")
    except ImportError:
        numpy = None
    if _place.index == 0:
        states = [torch.get_rng_state(), _device_module.get_rng_state(), random.getstate(), numpy and numpy.get_state()]
        put("seeds", json.dumps(states, default=lambda array: array.tolist()).encode())
        return
    host, device, (version, words, gaussian), array = json.loads(get("seeds"))
    torch.set_rng_state(torch.tensor(host, dtype=torch.uint8, device="cpu"))
    _device_module.set_rng_state(torch.tensor(device, dtype=torch.uint8, device="cpu"))
    random.setstate((version, tuple(words), gaussian))
    if numpy and array:
        numpy.set_state(array if isinstance(array, dict) else tuple(array))


def _drop_connections() -> None:
    """A forked child that held the connections to the service open would hide its parent's death."""
    port = int(_place.service.rpartition(b":")[2])
    with open(os.devnull) as nothing:
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError), _borrow_socket(descriptor) as end:
                if end.family in (socket.AF_INET, socket.AF_INET6) and (
                    end.getsockname()[1] == port or end.getpeername()[1] == port
                ):
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


def _borrow_socket(descriptor: int) -> socket.socket:
    if not os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
        raise OSError("not a socket")
    return socket.socket(fileno=os.dup(descriptor))


def _leave(member: int) -> None:
    if os.getpid() != member:
        return
    cause = ""
    if (error := getattr(sys, "last_value", None)) is not None and not hasattr(sys, "ps1"):
        frames = traceback.extract_tb(error.__traceback__)
        libraries = (str(_paths.PACKAGE), str(Path(torch.__file__).parent))
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        cause = f"ended with an exception{where}: {type(error).__name__}: {error}"
    try:
        _native.core.tarry_mesh_leave(cause.encode(errors="replace"))
    except Exception:
        # The program's last steps were undone, and at exit there is no other way to fail.
        traceback.print_exc()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
