"""What a mesh has to do about sockets, its own and other libraries'."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Iterator

_to_close: set[str] = set()


@contextlib.contextmanager
def reserve(host: str) -> Iterator[str]:
    """A free "host:port". Bound but not listening, it is kept from other programs and not from a server of ours."""
    v6 = ":" in host
    with socket.socket(socket.AF_INET6 if v6 else socket.AF_INET) as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((host, 0))
        port = reservation.getsockname()[1]
        yield f"[{host}]:{port}" if v6 else f"{host}:{port}"


def _open() -> dict[int, str]:
    """This process's sockets, by descriptor, with names that no later one has."""
    names = {}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            names[int(descriptor)] = os.readlink(f"/proc/self/fd/{descriptor}")
    return {descriptor: name for descriptor, name in names.items() if name.startswith("socket:")}


def _borrow(descriptor: int) -> socket.socket:
    return socket.socket(fileno=os.dup(descriptor))


def drop_connections(port: int) -> None:
    """In a forked child: if it held the connections to a service open, it would hide its parent's death."""
    with open(os.devnull) as nothing:
        for descriptor in _open():
            with contextlib.suppress(OSError), _borrow(descriptor) as end:
                if end.family in (socket.AF_INET, socket.AF_INET6) and (
                    end.getsockname()[1] == port or end.getpeername()[1] == port
                ):
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


@contextlib.contextmanager
def closed_on_leaving() -> Iterator[None]:
    """Notes the connections that are made within."""
    before = set(_open().values())
    yield
    _to_close.update(set(_open().values()) - before)


def hang_up() -> None:
    """A process that leaves waits for the others, so any that waits for it in Gloo must hear of it now."""
    for descriptor, name in _open().items():
        if name in _to_close:
            with contextlib.suppress(OSError), _borrow(descriptor) as end:
                end.shutdown(socket.SHUT_WR)
