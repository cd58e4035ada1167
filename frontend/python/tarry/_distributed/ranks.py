"""Per-rank mode, which any process group of `torch.distributed` begins, and the backend "tarry"."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import warnings
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.process import BaseProcess
from typing import Any

import torch
import torch.distributed as dist
from tarry_common import reserve_port
from torch._C._distributed_c10d import HashStore, PrefixStore, Store

from tarry._core.patching import wrap
from tarry._distributed import gloo, membership, mesh, sharing, sockets, sync_batch_norm

# Set by `tarry.launch` for its children, which are ranks from their import of tarry on.
LAUNCHED = "TARRY_MESH_LAUNCHED"

_DEVICE = "tarry"
# These backends of PyTorch do not support the device, so tarry's backend is added to their groups.
_EXTENDED_BACKENDS = ("gloo", "nccl")

_own_backends: set[str] = set()
_reserved_ports = contextlib.ExitStack()


@functools.cache
def install() -> None:
    register_backend("tarry")
    wrap(dist.distributed_c10d, "_new_process_group_helper", _new_group)
    wrap(BaseProcess, "run", membership.leave_after)
    sharing.install()
    sync_batch_norm.install()


def register_backend(name: str) -> None:
    _own_backends.add(name)
    dist.Backend.register_backend(name, _new_backend, extended_api=True, devices=[_DEVICE, "cpu"])


def start() -> None:
    """Joins the mesh that the environment names, in the mode that it names."""
    # The processes of such a mesh divide the devices among themselves, and a share would contradict them.
    share = os.environ.pop(sharing.VARIABLE, None)
    membership.join()
    if share and mesh.process_count() == 1:
        os.environ[sharing.VARIABLE] = share
    if os.environ.pop(LAUNCHED, None) and mesh.process_count() > 1:
        enter()


def enter() -> None:
    """As `become_rank`, and sets the variables that torchrun would have."""
    become_rank()
    _export_variables()


def become_rank() -> None:
    """Begins per-rank mode, unless it has begun or there is no mesh. All processes call it together."""
    if mesh.process_count() > 1 and not mesh.per_rank:
        membership.become_rank()
        hosts = mesh.gather("host", socket.gethostname())
        sharing.position_in_group = sharing.Position.among(hosts, mesh.process_index())


@functools.cache
def _export_variables() -> None:
    index, count = mesh.process_index(), mesh.process_count()
    local = sharing.position_in_group or sharing.Position(0, 1)
    variables = {"RANK": index, "WORLD_SIZE": count, "LOCAL_RANK": local.rank, "LOCAL_WORLD_SIZE": local.size}
    address, _, port = new_address("store").rpartition(":")
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        os.environ.update({name: str(value) for name, value in variables.items()})
        os.environ.setdefault("MASTER_ADDR", address.strip("[]"))
        os.environ.setdefault("MASTER_PORT", port)
    if count > 1:
        # These let a descendant recognise the mesh as its parent's, whatever other variables are set.
        os.environ.update(mesh.variables(mesh.service(), index, count))


def new_address(purpose: str) -> str:
    """A free address on the host of process 0. All processes must call it."""
    own = _reserved_ports.enter_context(reserve_port(mesh.address())) if mesh.process_index() == 0 else ""
    return mesh.gather(f"address for {purpose}", own, count=1)[0]


@functools.cache
def world() -> dist.ProcessGroup:
    """A group of all ranks for tarry's own use, whether or not the program has made one."""
    index, count = mesh.process_index(), mesh.process_count()
    group = dist.ProcessGroup(HashStore(), index, count)
    if count == 1 or mesh.is_connected:
        torch.ops.tarry.add_backend(group.boxed(), None, True)
    else:
        torch.ops.tarry.add_backend(group.boxed(), gloo.new_mesh_group("ranks").boxed(), False)
    custom = dist.ProcessGroup.BackendType.CUSTOM
    group._register_backend(torch.device("cpu"), custom, group._get_backend(torch.device(_DEVICE)))
    return group


def _new_group(
    original: Callable[..., Any],
    size: int,
    rank: int,
    members: list[int],
    backend: str,
    store: Any,
    *rest: Any,
    **more: Any,
) -> Any:
    if backend == dist.Backend.UNDEFINED:
        backend = dist.Backend("tarry")
    names = {part.rpartition(":")[2] for part in backend.split(",")}
    if not names & {*_own_backends, *_EXTENDED_BACKENDS}:
        return original(size, rank, members, backend, store, *rest, **more)
    if not members:
        _enter_for_group(rank, size, store, form_mesh=bool(names & _own_backends))
    with sockets.track_new_connections():
        group, own_store = original(size, rank, members, backend, store, *rest, **more)
        if type(group) is dist.ProcessGroup and _DEVICE not in {device.type for device in group._device_types}:
            gloo = group if backend == "gloo" else _connect(own_store, rank, size, more["timeout"])
            torch.ops.tarry.add_backend(group.boxed(), gloo.boxed(), _can_record(size))
    return group, own_store


def _enter_for_group(rank: int, size: int, store: Store, form_mesh: bool) -> None:
    if size > 1 and mesh.process_count() == 1:
        _introduce(rank, size, PrefixStore("tarry", store), form_mesh)
    if size == mesh.process_count() and rank != mesh.process_index():
        raise ValueError(f"process {mesh.process_index()} of the mesh must have that rank in the group, not {rank}")
    become_rank()
    if form_mesh and rank == 0 and mesh.per_rank and not mesh.is_connected:
        warnings.warn(
            "tarry: the ranks do not have one device each, so their collectives go through the host's memory. "
            "One rank for each device is faster, and so is a single process.",
            stacklevel=2,
        )


def _introduce(rank: int, size: int, store: Store, form_mesh: bool) -> None:
    """For processes whose environment names no mesh, such as those of `torch.multiprocessing.spawn`."""
    store.set(f"host {rank}", socket.gethostname())
    hosts = [host.decode() for host in store.multi_get([f"host {other}" for other in range(size)])]
    sharing.position_in_group = sharing.Position.among(hosts, rank)
    os.environ[sharing.VARIABLE] = os.environ.get(sharing.VARIABLE) or str(sharing.position_in_group)
    torch.ops.tarry.allow_any_index()
    if not form_mesh:
        return
    if rank == 0:
        host = "127.0.0.1" if len(set(hosts)) == 1 else socket.gethostname()
        store.set("mesh", _reserved_ports.enter_context(reserve_port(host)))
    os.environ.update(mesh.variables(store.get("mesh").decode(), rank, size))
    membership.join()


def _can_record(size: int) -> bool:
    """Whether the collectives of a group of `size` ranks go into the graph."""
    return size == mesh.process_count() and mesh.is_connected


def _connect(store: Store, rank: int, size: int, timeout: timedelta) -> dist.ProcessGroup:
    address = mesh.address() if mesh.process_count() > 1 or size == 1 else None
    return gloo.new_group(PrefixStore("tarry/gloo", store), rank, size, address, timeout)


def _new_backend(options: Any, _: object) -> Any:
    """Creates the backend through a process group, which is the only way to pass it from C++ to Python."""
    rank, size = options.group_rank, options.group_size
    group = _connect(options.store, rank, size, options.timeout)
    torch.ops.tarry.add_backend(group.boxed(), group.boxed(), _can_record(size))
    return group._get_backend(torch.device(_DEVICE))
