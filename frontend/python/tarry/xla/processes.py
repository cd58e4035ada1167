"""Starting the ranks, and telling them apart."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import IO, Any

import torch

import tarry
from tarry._distributed import launcher, mesh, sharing


def launch(
    fn: Callable[..., object], args: Sequence[Any] = (), start_method: str = "spawn", debug_single_process: bool = False
) -> None:
    if debug_single_process and tarry.process_count() == 1:
        fn(0, *args)
    else:
        tarry.launch(fn, args, start_method=start_method)


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    if not join or daemon:
        raise NotImplementedError("xmp.spawn with join=False or daemon=True is unsupported")
    count = global_device_count()
    if nprocs not in (None, 1, count):
        warnings.warn(f"nprocs={nprocs} is ignored: each of the {count} devices gets a process", stacklevel=2)
    launch(fn, args, start_method, debug_single_process=nprocs == 1)


def device(index: int | None = None, devkind: str | None = None) -> torch.device:
    if index:
        raise IndexError(f"a rank has one device, and none of index {index}")
    return tarry.device()


def device_type(device: Any = None) -> str:
    """On CPU devices too, since scripts choose their mixed precision by it, and tarry's is always CUDA's."""
    return "CUDA"


def addressable_device_count() -> int:
    """1 in a rank. Before `launch`, the number of ranks that this process would start."""
    return max(launcher.child_count(), 1)


def local_process_count() -> int:
    return sharing.local_position().size


def local_device_count() -> int:
    return addressable_device_count() * local_process_count()


def global_device_count() -> int:
    return addressable_device_count() * tarry.process_count()


def local_ordinal() -> int:
    return sharing.local_position().rank


def host_index() -> int:
    return tarry.process_index() // local_process_count()


def get_master_ip() -> str:
    return mesh.service().rpartition(":")[0].strip("[]") if tarry.process_count() > 1 else mesh.address()


def is_master_ordinal(local: bool = True) -> bool:
    return (local_ordinal() if local else tarry.process_index()) == 0


def master_print(*values: object, fd: IO[str] | None = None, local: bool = False, flush: bool = False) -> None:
    if is_master_ordinal(local):
        print(*values, file=fd, flush=flush)
