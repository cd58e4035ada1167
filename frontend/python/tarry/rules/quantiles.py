"""PyTorch checks a tensor of quantiles only on the CPU. Reading them costs little, since the op's sort falls back."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from tarry.lowering import aten

_library = torch.library.Library("aten", "IMPL")


def _checked(op: Any, x: torch.Tensor, quantiles: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if not is_fake(quantiles) and not ((quantiles >= 0) & (quantiles <= 1)).all():
        raise RuntimeError("quantile() q values must be in the range [0, 1]")
    return op.decompose(x, quantiles, *args, **kwargs)


for _op in (aten.quantile.default, aten.quantile.out, aten.nanquantile.default, aten.nanquantile.out):
    for _key in ("AutogradPrivateUse1", "PrivateUse1"):
        _library.impl(_op, partial(_checked, _op), _key)
