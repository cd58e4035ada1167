"""The end of a step, and the closures that are deferred until then."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

import tarry
from tarry.xla import collectives, processes

_closures: list[Callable[[], object]] = []


def sync(wait: bool = False, reset_scope: bool = True) -> None:
    tarry.sync(wait)
    # A closure that another closure adds runs at the next step.
    due = list(_closures)
    _closures.clear()
    for closure in due:
        closure()


@contextlib.contextmanager
def step() -> Iterator[None]:
    """Makes a block, or each call of a decorated function, one step."""
    tarry.sync()
    yield
    sync()


def compile(f: Callable[..., Any] | None = None, *_: object, **__: object) -> Any:
    """The options make XLA check how many graphs the function has, and are ignored."""
    return step() if f is None else step()(f)


def add_step_closure(closure: Callable[..., object], args: Sequence[Any] = (), run_async: bool = False) -> None:
    """Defers a closure. It ignores `run_async`, since reads on another thread would cut the next step at random."""
    _closures.append(functools.partial(closure, *args))


def optimizer_step(
    optimizer: torch.optim.Optimizer,
    barrier: bool = False,
    optimizer_args: Mapping[str, Any] | None = None,
    groups: None = None,
    pin_layout: bool = True,
) -> Any:
    collectives.reduce_gradients(optimizer, groups)
    loss = optimizer.step(**(optimizer_args or {}))
    if barrier:
        sync()
    return loss


def save(data: Any, file_or_path: Any, master_only: bool = True, global_master: bool = False) -> None:
    # The writer may need a collective that the others have only recorded.
    tarry.sync()
    if not master_only or processes.is_master_ordinal(local=not global_master):
        torch.save(collectives.on_host(data), file_or_path)
