"""Connects the CPU processes of a mesh by PyTorch's Gloo, which frontend/torch/distributed/gloo.cc then drives."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from tarry._distributed import mesh

# Enough threads that background all-reduces never delay one that the program waits for.
_THREADS = 8

_keep_alive: list[Any] = []


class _Store(Store):
    """The mesh service's key-values, as far as Gloo needs them to exchange addresses."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._prefix = f"gloo/{name}/"

    def set(self, key: str, value: Any) -> None:
        mesh.put(self._prefix + key, bytes(value))

    def get(self, key: str) -> bytes:
        return mesh.get(self._prefix + key)

    def wait(self, keys: list[str], timeout: Any = None) -> None:
        for key in keys:
            self.get(key)


@contextlib.contextmanager
def _batch_scheduling() -> Iterator[None]:
    """Gives the threads that start in the block the SCHED_BATCH policy, under which a waking thread preempts none.

    Otherwise Gloo's socket thread may preempt the holder of a lock, and spin on that lock for a whole time slice.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


@_batch_scheduling()
def new_group(store: Store, rank: int, size: int, address: str | None, timeout: timedelta) -> dist.ProcessGroup:
    """A Gloo group that listens on the interfaces in GLOO_SOCKET_IFNAME, else at `address`, else at Gloo's default."""
    gloo: Any = dist.ProcessGroupGloo
    interfaces = filter(None, os.environ.get("GLOO_SOCKET_IFNAME", "").split(","))
    options = gloo._Options()
    options._devices = [gloo.create_device(interface=name, lazy_init=False) for name in interfaces] or [
        gloo.create_device(hostname=address, lazy_init=False) if address else gloo.create_default_device()
    ]
    options._threads, options._timeout = _THREADS, timeout
    group = dist.ProcessGroup(store, rank, size)
    group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, gloo(store, rank, size, options))
    # A rank that went on and exited at once would break the connections that the others are still making.
    group.barrier().wait()
    return group


def new_mesh_group(name: str) -> dist.ProcessGroup:
    """A Gloo group of the mesh's processes, which all must call this."""
    store, timeout = _Store(name), timedelta(seconds=float(os.environ.get("TARRY_MESH_TIMEOUT") or 30))
    group = new_group(store, mesh.process_index(), mesh.process_count(), mesh.address(), timeout)
    # Gloo needs no timeout, since the mesh service detects a lost peer.
    backend: Any = group._get_backend(torch.device("cpu"))
    backend._set_default_timeout(timedelta(days=365))
    _keep_alive.extend([store, group])
    return group


def connect() -> None:
    torch.ops.tarry.use_gloo(new_mesh_group("devices").boxed())
