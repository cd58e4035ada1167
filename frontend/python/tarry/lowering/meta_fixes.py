"""Where PyTorch's meta kernels lay out a result unlike its real kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from tarry.lowering.schema import Op, aten

_BATCH_NORMS = (aten.native_batch_norm.default, aten._native_batch_norm_legit.default)
# These ops give channels-last results if one of the listed arguments is so, and otherwise contiguous ones.
_DECIDING_ARGUMENTS = {
    aten.convolution: (0, 1),
    aten.convolution_backward: (1, 2),
    aten.native_batch_norm: (0,),
    aten._native_batch_norm_legit: (0,),
    aten._batch_norm_with_update: (0,),
    aten.normal: (),
}


def correct(op: Op, arguments: Sequence[Any], results: list[Any]) -> list[Any]:
    if op in _BATCH_NORMS and not arguments[5]:  # In evaluation, the CPU saves no statistics.
        results = [results[0], *(saved.new_empty(0) for saved in results[1:])]
    deciding = _DECIDING_ARGUMENTS.get(op.overloadpacket)
    if deciding is None:
        return results
    formats = {suggest_memory_format(arguments[position]) for position in deciding} - {torch.contiguous_format}
    chosen = formats.pop() if formats else torch.contiguous_format
    return [r if r is None or r.dim() == 1 else torch.empty_like(r, memory_format=chosen) for r in results]
