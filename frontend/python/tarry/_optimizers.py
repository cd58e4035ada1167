"""What the device does about `torch.optim`: it ends a graph at each step, and records common steps cheaply."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from tarry import _native
from tarry._adaptations import on_tarry, wrap

_ONE = torch.ones((), device="cpu")


def _mark_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Ends a step, unless this optimizer was called by another one or by its own subclass."""
    wrapper = sys._getframe(1)
    frame = wrapper.f_back
    while frame:
        if frame.f_code is wrapper.f_code:
            return
        frame = frame.f_back
    if any(on_tarry(p) for group in optimizer.param_groups for p in group["params"]):
        _native.core.tarry_mark_step()


def _can_fuse(parameters: Sequence[Tensor], options: dict[str, Any]) -> bool:
    """Whether the fused op does just what the half a dozen foreach ops would."""
    return (
        set(map(attrgetter("device"), parameters)) == {torch.device("tarry", 0)}
        # A subclass, such as a DTensor, may know the foreach ops alone.
        and set(map(type, parameters)) <= {Tensor, torch.nn.Parameter}
        and all(dtype.is_floating_point for dtype in set(map(attrgetter("dtype"), parameters)))
        and not any(isinstance(option, Tensor) for option in options.values())
        and not any(options.get(name) for name in ("capturable", "differentiable", "has_sparse_grad"))
    )


def _adam(foreach: Callable[..., None], *lists: list[Tensor], **options: Any) -> None:
    """The step counts stay on the host, so a checkpoint is the same as on any device."""
    if not _can_fuse(lists[0], options):
        return foreach(*lists, **options)
    steps = lists[-1]
    torch._foreach_add_(steps, _ONE, alpha=1)
    fused = torch._fused_adamw_ if options["decoupled_weight_decay"] else torch._fused_adam_
    names = ("lr", "beta1", "beta2", "weight_decay", "eps", "amsgrad", "maximize")
    fused(*lists, **{name: options[name] for name in names})


def _sgd(foreach: Callable[..., None], *lists: list[Tensor], **options: Any) -> None:
    parameters, _, velocities = lists
    if not _can_fuse(parameters, options) or any(velocity is None for velocity in velocities):
        return foreach(*lists, **options)
    del options["has_sparse_grad"]
    torch._fused_sgd_(*lists, **options, is_first_step=False)


def install() -> None:
    register_optimizer_step_post_hook(_mark_step)
    wrap(importlib.import_module("torch.optim.adam"), "_multi_tensor_adam", _adam)
    wrap(importlib.import_module("torch.optim.sgd"), "_multi_tensor_sgd", _sgd)
