"""What the package and the `tarry` command share. It imports neither of them, nor PyTorch."""

import contextlib
import ctypes
import os
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).with_name("tarry")
# After a process has failed, the time that the others get to hear of it and to save their work.
GRACE_SECONDS = 120
_PR_SET_PDEATHSIG = 1
# `tarry run` sets TARRY_RUN.
_LOADING_VARIABLES = (
    "GPU_NUM_DEVICES",
    "CPU_NUM_DEVICES",
    "TARRY_MESH",
    "TARRY_NUM_PROCESSES",
    "TARRY_PROCESS_INDEX",
    "TARRY_RUN",
)
ANSWERS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


class ExportOptions(ctypes.Structure):
    _fields_ = (("target", ctypes.c_char_p), ("device_count", ctypes.c_int32), ("structure", ctypes.c_char_p))


def library(target: str) -> str:
    """The path of a native library: in the wheel, or else among a checkout's build outputs."""
    installed = PACKAGE / "lib" / Path(target).name
    for path in (installed, PACKAGE.resolve() / "../../../.build/bin" / target):
        if path.exists():
            return str(path.resolve())
    raise ImportError(f"tarry's library {installed} is missing; in a checkout, run Python as `./dev run python`")


def shim_releases() -> list[str]:
    """The releases of PyTorch for which the wheel holds a shim."""
    return sorted(file.stem.partition("-")[2] for file in PACKAGE.glob("lib/libtarry_torch-*.so"))


def _as_cuda() -> bool | None:
    """What TARRY_AS_CUDA says, or None if it is unset."""
    value = os.environ.get("TARRY_AS_CUDA", "")
    word = value.strip().lower()
    if word and word not in ANSWERS:
        raise ValueError(f"TARRY_AS_CUDA must be 1 or 0, not {value!r}")
    return ANSWERS.get(word)


def is_asked_for() -> bool:
    """Whether the environment makes `import torch` load tarry."""
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        return False
    return bool(_as_cuda()) or any(os.environ.get(name) for name in _LOADING_VARIABLES)


def stands_in_for_cuda() -> bool:
    """Whether the environment makes "cuda" mean tarry. It does not matter which import comes first."""
    choice = _as_cuda()
    return is_asked_for() if choice is None else choice


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tarry")


def cache() -> Path:
    """The directory for compiled kernels and shims."""
    return Path(os.environ.get("TARRY_CACHE_DIR") or _user_cache()).absolute()


def latest_mesh() -> Path:
    """The file that holds the address of the user's latest job, for `tarry status`."""
    return _user_cache() / "latest-mesh"


@contextlib.contextmanager
def reserve_port(host: str) -> Iterator[str]:
    """A free "host:port". The socket is bound but not listening, so only a server of ours can take the port."""
    v6 = ":" in host
    with socket.socket(socket.AF_INET6 if v6 else socket.AF_INET) as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((host, 0))
        port = reservation.getsockname()[1]
        yield f"[{host}]:{port}" if v6 else f"{host}:{port}"


def die_with(parent: int) -> None:
    """Has the kernel kill this process when its parent ends, however that happens."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
