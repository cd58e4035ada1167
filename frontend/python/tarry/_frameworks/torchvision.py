"""What torchvision has only for PyTorch's own devices: autocast for its ops, and JPEG images on a GPU."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map

from tarry._core import stand_in
from tarry._core.import_hook import after_import
from tarry._core.patching import on_tarry

_OPS = ("deform_conv2d", "nms", "ps_roi_align", "ps_roi_pool", "roi_align", "roi_pool")

_library = torch.library.Library("torchvision", "IMPL")
_image_library = torch.library.Library("image", "IMPL")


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


def _decode_jpegs(files: list[torch.Tensor], mode: int, device: torch.device) -> list[torch.Tensor]:
    return [torch.ops.image.decode_jpeg(file, mode, False).to(device) for file in files]


def _encode_jpegs(images: list[torch.Tensor], quality: int) -> list[torch.Tensor]:
    return [torch.ops.image.encode_jpeg(image.cpu(), quality).to(image.device) for image in images]


@after_import("torchvision.io.image")
def _replace_nvjpeg(_: object) -> None:
    """nvJPEG takes and gives real CUDA tensors, so the host's codec does the work."""
    if stand_in.is_on:
        _image_library.impl("decode_jpegs_cuda", _decode_jpegs, "CPU")
        _image_library.impl("encode_jpegs_cuda", _encode_jpegs, "PrivateUse1")
