"""Teaches PyTorch's `FlopCounterMode` the attention ops that tarry runs. Each formula takes its op's shapes."""

from __future__ import annotations

from typing import Any

import torch

from tarry._core.import_hook import after_import


def _products(count: int, query_at: int, length_dim: int) -> Any:
    """The formula for `count` products like that of the queries and the keys, which are neighbouring arguments."""
    return lambda *shapes, **_: count * 2 * shapes[query_at].numel() * shapes[query_at + 1][length_dim]


def _register(module: Any) -> None:
    formulas = {
        torch.ops.aten._scaled_dot_product_fused_attention_overrideable: _products(2, query_at=0, length_dim=2),
        torch.ops.tarry.attention: _products(2, query_at=0, length_dim=1),
        torch.ops.tarry.attention_backward: _products(5, query_at=3, length_dim=1),
    }
    for op in formulas.keys() - module.flop_registry.keys():
        module.register_flop_formula(op)(formulas[op])


def install() -> None:
    after_import("torch.utils.flop_counter")(_register)
