"""`grouped_mm`, which multiplies each group of rows by its own matrix, as a mixture of experts does.

The groups' sizes are data. To keep all shapes static, each group is padded to whole blocks of the mean size, and one
batched product serves all blocks. That takes at most twice the arithmetic, and reads nothing back:

    offsets [1, 6], blocks of 3    rows 0 . . | 1 2 3 | 4 5 .    matrices 0 | 1 | 1
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

_library = torch.library.Library("aten", "IMPL", "PrivateUse1")


class _Blocks:
    """Where the rows go. Those beyond the last offset are in no group, and their results are zero."""

    def __init__(self, offsets: Tensor, rows: int) -> None:
        groups = len(offsets)
        self._rows, self._size = rows, -(-rows // groups)
        self._ends = offsets.long().clamp(0, rows).cummax(0).values
        self._starts = F.pad(self._ends[:-1], (1, 0))
        counts = (self._ends - self._starts + self._size - 1) // self._size
        block_ends = counts.cumsum(0)
        # A row's place among the padded rows, less its own index.
        self._shifts = (block_ends - counts) * self._size - self._starts
        self._count = min(rows, (rows + groups * (self._size - 1)) // self._size)
        self.groups = self._group_of(self._range(self._count), block_ends)

    def _range(self, count: int) -> Tensor:
        return torch.arange(count, device=self._ends.device)

    @staticmethod
    def _group_of(indices: Tensor, ends: Tensor) -> Tensor:
        return (indices[:, None] >= ends[:-1]).sum(1)

    def pad(self, matrix: Tensor) -> Tensor:
        rows = self._range(self._count * self._size).view(self._count, self._size) - self._shifts[self.groups, None]
        is_row = rows < self._ends[self.groups, None]
        return torch.where(is_row[..., None], matrix[rows.clamp(max=self._rows - 1)], 0)

    def unpad(self, blocks: Tensor) -> Tensor:
        rows = self._range(self._rows)
        is_grouped = rows < self._ends[-1]
        places = torch.where(is_grouped, rows + self._shifts[self._group_of(rows, self._ends)], 0)
        return torch.where(is_grouped[:, None], blocks.flatten(0, 1)[places], 0)


def _multiply(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    if a.dim() == 3:  # The groups are of `b`'s columns.
        return _multiply(b.mT, a.mT, offsets).mT.contiguous()
    shape = (len(a), b.shape[-1]) if b.dim() == 3 else (len(offsets), len(a), b.shape[-1])
    if not a.numel() or not offsets.numel():
        return a.new_zeros(shape)
    if b.dim() == 3:
        blocks = _Blocks(offsets, len(a))
        return blocks.unpad(blocks.pad(a) @ b[blocks.groups])
    blocks = _Blocks(offsets, len(b))  # The groups are along the contraction, as in a weight's gradient.
    products = blocks.pad(a.mT).mT @ blocks.pad(b)
    return a.new_zeros(shape).index_add(0, blocks.groups, products)


def _grouped_mm(
    a: Tensor, b: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: torch.dtype | None = None
) -> Tensor:
    for holds, requirement in (
        ({a.dim(), b.dim()} <= {2, 3}, "operands of two or three dimensions"),
        (a.dtype == b.dtype == (out_dtype or a.dtype), "operands and a result of one dtype"),
        (a.shape[-1:] == b.shape[-2:-1], "operands that agree in the contracted dimension"),
        ((offs is None) == (a.dim() == b.dim() == 3), "offsets if, and only if, an operand has two dimensions"),
        (offs is None or (offs.dim() == 1 and offs.dtype == torch.int32), "a vector of int32 as offsets"),
        (offs is None or all(x.shape[:1] == offs.shape for x in (a, b) if x.dim() == 3), "one offset for each matrix"),
        (bias is None, "no bias"),
    ):
        if not holds:
            raise RuntimeError(f"grouped_mm takes {requirement}")
    with torch.autocast("tarry", enabled=False):
        return torch.bmm(a, b) if offs is None else _multiply(a, b, offs.to(a.device))


_library.impl("_grouped_mm", _grouped_mm)
