"""Hugging Face's peft: the device that it loads adapters on, and BOFT's CUDA extension."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from tarry._core.import_hook import after_import
from tarry._core.patching import adapt


@after_import("peft.utils.other")
def _choose_device(module: Any) -> None:
    adapt(module, "infer_device", lambda _: "tarry")


class _BlockDiagonal:
    """Takes the place of the extension, which needs the addresses of tensors. Without one, BOFT changes its method."""

    @staticmethod
    def forward(blocks: Tensor) -> list[Tensor]:
        """From [batch, count, size, size] to [batch, count * size, count * size]."""
        batch, count, size, _ = blocks.shape
        return [blocks.movedim(1, -1).diag_embed(dim1=1, dim2=3).reshape(batch, count * size, count * size)]

    @staticmethod
    def backward(gradient: Tensor, blocks: Tensor) -> list[Tensor]:
        batch, count, size, _ = blocks.shape
        return [gradient.reshape(batch, count, size, count, size).diagonal(dim1=1, dim2=3).movedim(-1, 1)]


@after_import("peft.tuners.boft.layer")
def _replace_extension(module: Any) -> None:
    adapt(module, "get_fbd_cuda", lambda _: _BlockDiagonal)
