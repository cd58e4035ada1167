"""Closes the sockets that would keep other processes from noticing that this one has left or died."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Iterator

_tracked: set[str] = set()


def _open_sockets() -> dict[int, str]:
    """This process's sockets by descriptor. Unlike a descriptor, a socket's name is not reused."""
    names = {}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            names[int(descriptor)] = os.readlink(f"/proc/self/fd/{descriptor}")
    return {descriptor: name for descriptor, name in names.items() if name.startswith("socket:")}


def _duplicate(descriptor: int) -> socket.socket:
    return socket.socket(fileno=os.dup(descriptor))


def drop_connections(port: int) -> None:
    """Drops a forked child's connections to the service at `port`, which would hide its parent's death."""
    with open(os.devnull) as nothing:
        for descriptor in _open_sockets():
            with contextlib.suppress(OSError), _duplicate(descriptor) as end:
                if end.family in (socket.AF_INET, socket.AF_INET6) and (
                    end.getsockname()[1] == port or end.getpeername()[1] == port
                ):
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


@contextlib.contextmanager
def track_new_connections() -> Iterator[None]:
    """Records the connections that the block opens, for `shut_down_tracked`."""
    before = set(_open_sockets().values())
    yield
    _tracked.update(set(_open_sockets().values()) - before)


def shut_down_tracked() -> None:
    """Unblocks any peer that waits for this process in Gloo, since leaving the mesh waits for that peer."""
    for descriptor, name in _open_sockets().items():
        if name in _tracked:
            with contextlib.suppress(OSError), _duplicate(descriptor) as end:
                end.shutdown(socket.SHUT_WR)
