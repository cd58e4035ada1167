"""Connects the CPU processes of a mesh by PyTorch's Gloo, which frontend/torch/gloo.cc then drives."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from tarry import _mesh

# Enough that all-reduces in the background hold up none that is awaited.
_THREADS = 8

_keep_alive: list[Any] = []


class _Store(Store):
    """The mesh service's key-values, as far as Gloo needs them to exchange addresses."""

    def set(self, key: str, value: Any) -> None:
        _mesh.put(f"gloo/{key}", bytes(value))

    def get(self, key: str) -> bytes:
        return _mesh.get(f"gloo/{key}")

    def wait(self, keys: list[str], timeout: Any = None) -> None:
        for key in keys:
            self.get(key)


@contextlib.contextmanager
def _new_threads_wait_their_turn() -> Iterator[None]:
    """Gloo's socket thread spins on a lock, for a whole time slice if it has just taken the core from the holder.

    A batch thread takes no core when it wakes, and threads inherit the policy.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


@_new_threads_wait_their_turn()
def new_group(store: Store, rank: int, size: int, address: str | None, timeout: timedelta) -> dist.ProcessGroup:
    """Listens at `address`, unless GLOO_SOCKET_IFNAME names interfaces. Without either, where PyTorch would."""
    gloo: Any = dist.ProcessGroupGloo
    interfaces = filter(None, os.environ.get("GLOO_SOCKET_IFNAME", "").split(","))
    options = gloo._Options()
    options._devices = [gloo.create_device(interface=name, lazy_init=False) for name in interfaces] or [
        gloo.create_device(hostname=address, lazy_init=False) if address else gloo.create_default_device()
    ]
    options._threads, options._timeout = _THREADS, timeout
    group = dist.ProcessGroup(store, rank, size)
    group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, gloo(store, rank, size, options))
    # Whoever went on at once and left would break the connections that the others are still making.
    group.barrier().wait()
    return group


def connect(address: str) -> None:
    store, timeout = _Store(), timedelta(seconds=float(os.environ.get("TARRY_MESH_TIMEOUT") or 30))
    group = new_group(store, _mesh.process_index(), _mesh.process_count(), address, timeout)
    # The mesh tells a slow peer from a lost one.
    backend: Any = group._get_backend(torch.device("cpu"))
    backend._set_default_timeout(timedelta(days=365))
    torch.ops.tarry.use_gloo(group.boxed())
    _keep_alive.extend([store, group])
