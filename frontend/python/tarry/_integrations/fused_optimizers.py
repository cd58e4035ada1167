"""Replaces the foreach steps of Adam and SGD with fused ops, which are cheaper to record."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._foreach_utils import _group_tensors_by_device_and_dtype

from tarry._core.patching import wrap

_ONE = torch.ones((), device="cpu")


def _can_fuse(parameters: Sequence[Tensor], options: dict[str, Any]) -> bool:
    """Whether the fused op computes the same as the foreach ops."""
    kinds = _group_tensors_by_device_and_dtype([list(parameters)]) if parameters else {}
    return (
        bool(kinds)
        and all(device.type == "tarry" and dtype.is_floating_point for device, dtype in kinds)
        # A subclass, such as DTensor, may implement only the foreach ops.
        and set(map(type, parameters)) <= {Tensor, torch.nn.Parameter}
        and not any(issubclass(kind, Tensor) for kind in set(map(type, options.values())))
        and not any(map(options.get, ("capturable", "differentiable", "has_sparse_grad")))
    )


def _adam(foreach: Callable[..., None], *lists: list[Tensor], **options: Any) -> None:
    """The step counts stay on the host, so a checkpoint is the same as on any device."""
    if options["has_complex"]:  # Adam treats the real and the imaginary part as two parameters.
        lists = tuple([torch.view_as_real(x) if x.is_complex() else x for x in tensors] for tensors in lists)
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
    wrap(importlib.import_module("torch.optim.adam"), "_multi_tensor_adam", _adam)
    wrap(importlib.import_module("torch.optim.sgd"), "_multi_tensor_sgd", _sgd)
