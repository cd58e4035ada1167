"""`torch.distributed` for CUDA: tarry's backend serves the groups that ask for NCCL, under NCCL's name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d
from torch.distributed.device_mesh import DeviceMesh

from tarry._core import stand_in
from tarry._core.patching import wrap
from tarry._distributed import ranks

_INIT_SIGNATURE = inspect.signature(dist.init_process_group)


def _translate_backend(backend: str) -> str:
    """Such as "cpu:gloo,tarry:tarry" for "cpu:gloo,cuda:nccl"."""
    parts = backend.split(",")
    own = {"nccl": "tarry", "cuda:nccl": "tarry:tarry", "cuda:gloo": "tarry:tarry"}
    return ",".join(own.get(part, part) for part in parts)


def _new_group(
    original: Callable[..., Any], size: int, rank: int, members: list[int], backend: str, *rest: Any, **more: Any
) -> Any:
    if backend == dist.Backend.UNDEFINED:
        backend = dist.Backend.NCCL
    translated = _translate_backend(backend)
    # A device that is bound to a group only makes NCCL connect early.
    group, store = original(size, rank, members, translated, *rest, **more | {"device_id": None})
    if translated != backend and isinstance(group, dist.ProcessGroup):
        stand_in.translated[f'backend "{backend}"'] += 1
        custom = dist.ProcessGroup.BackendType.CUSTOM
        group._register_backend(torch.device("cuda"), custom, group._get_backend(torch.device("tarry")))
        group._set_default_backend(custom)
        c10d._world.pg_map[group] = backend, store
        c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(dist.Backend(backend)))
    return group, store


def _init_process_group(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """Drops `device_id`, which PyTorch would check against its one accelerator."""
    call = _INIT_SIGNATURE.bind(*args, **kwargs)
    device = call.arguments.get("device_id")
    if isinstance(device, int) or getattr(device, "type", None) in ("cuda", "tarry"):
        call.arguments["device_id"] = None
    original(*call.args, **call.kwargs)


def _init_device_mesh(
    original: Callable[..., None], mesh: DeviceMesh, device_type: str, *rest: Any, **more: Any
) -> None:
    original(mesh, "tarry" if device_type == "cuda" else device_type, *rest, **more)


def _set_device(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """A program that chooses its GPU under torchrun is written for ranks, whether or not it goes on to make a group."""
    original(*args, **kwargs)
    if dist.is_torchelastic_launched():
        ranks.become_rank()


def install() -> None:
    # Its wrapper must be the inner one, which sees only translated names.
    ranks.install()
    wrap(c10d, "_new_process_group_helper", _new_group)
    for module in (dist, c10d):
        wrap(module, "init_process_group", _init_process_group)
    # c10d's own copy stays, since it guards uses of NCCL's classes, which a build for the CPU lacks.
    wrap(dist, "is_nccl_available", lambda _: True)
    wrap(torch.cuda, "set_device", _set_device)
    # A distributed checkpoint copies to the host only the tensors whose device has this type.
    wrap(torch._utils, "_get_available_device_type", lambda _: "tarry")
    wrap(DeviceMesh, "__init__", _init_device_mesh)
