"""Autocast for torchvision's ops, which register it only for PyTorch's own devices. As there, they run in float32."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map

from tarry._core.import_hook import after_import
from tarry._core.patching import on_tarry

_OPS = ("deform_conv2d", "nms", "ps_roi_align", "ps_roi_pool", "roi_align", "roi_pool")

_library = torch.library.Library("torchvision", "IMPL")


def _cast(dtype: torch.dtype, value: Any) -> Any:
    is_eligible = on_tarry(value) and value.is_floating_point() and value.dtype != torch.float64
    return value.to(dtype) if is_eligible else value


def _in_float32(op: Any, first: torch.Tensor, *others: Any) -> Any:
    with torch.autocast("tarry", enabled=False):
        results = op(*(_cast(torch.float32, value) for value in (first, *others)))
        return tree_map(functools.partial(_cast, first.dtype), results)


@after_import("torchvision.ops")
def _register_autocast(_: object) -> None:
    for name in _OPS:
        if op := getattr(torch.ops.torchvision, name, None):
            _library.impl(name, functools.partial(_in_float32, op), "AutocastPrivateUse1")
