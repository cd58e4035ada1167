"""Divides a host's devices among processes that no launcher has introduced to each other."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import torch.multiprocessing

from tarry._core.patching import wrap

# See runtime/client/options.h.
VARIABLE = "TARRY_SHARE"


class Position(NamedTuple):
    """A rank's place among those of its host."""

    rank: int
    size: int

    @staticmethod
    def among(hosts: Sequence[str], rank: int) -> Position:
        """`hosts` has the host of every rank."""
        return Position(hosts[:rank].count(hosts[rank]), hosts.count(hosts[rank]))

    def __str__(self) -> str:
        return f"{self.rank}/{self.size}"


# ranks.py sets this when the process becomes a rank.
position_in_group: Position | None = None
# Set while `torch.multiprocessing` starts its processes.
_shares_to_give: ContextVar[Iterator[Position] | None] = ContextVar("shares to give", default=None)


def local_position() -> Position:
    """Known before the process group is made, under torchrun and `spawn`. Outside ranks, it is 0 of 1."""
    if position_in_group is not None:
        return position_in_group
    if share := os.environ.get(VARIABLE):
        return Position(*map(int, share.split("/")))
    return Position(int(os.environ.get("LOCAL_RANK") or 0), int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


@contextlib.contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets variables for the block. A spawned child may need them on import, before it gets its arguments."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def _start(original: Callable[[BaseProcess], None], process: BaseProcess) -> None:
    # Taken for the call, so that a forked child does not hand them out too.
    shares = _shares_to_give.get()
    if shares is None:
        return original(process)
    token = _shares_to_give.set(None)
    try:
        with environment({VARIABLE: str(next(shares))}):
            original(process)
    finally:
        _shares_to_give.reset(token)


def _start_processes(
    original: Callable[..., Any],
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> Any:
    # A fork server's children have the server's variables. They get their shares when they make a group.
    if nprocs < 2 or start_method == "forkserver" or os.environ.get(VARIABLE):
        return original(fn, args, nprocs, join, daemon, start_method)
    token = _shares_to_give.set(Position(rank, nprocs) for rank in range(nprocs))
    try:
        context = original(fn, args, nprocs, False, daemon, start_method)
    finally:
        _shares_to_give.reset(token)
    while join and not context.join():
        pass
    return None if join else context


def install() -> None:
    wrap(BaseProcess, "start", _start)
    # The package's attribute `spawn` is the function, which hides the module.
    for module in (torch.multiprocessing, importlib.import_module("torch.multiprocessing.spawn")):
        wrap(module, "start_processes", _start_processes)
