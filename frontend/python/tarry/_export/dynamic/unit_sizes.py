"""Checks a program where a size is 1. `torch.export` assumes that no dynamic size is, and leaves no guard of that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram
from torch.utils import _pytree

# These only copy, and PyTorch leaves them out for a tensor that a size of 1 makes contiguous.
_COPIES = ("aten::clone", "aten::_unsafe_view", "aten::alias")


class _ShapeChecker(fx.Interpreter):
    """Runs a program on fake tensors, and compares each result's shape with the one that the trace predicts."""

    def __init__(self, program: ExportedProgram, extents: Mapping[Any, int]) -> None:
        super().__init__(program.graph_module)
        self._extents = extents

    def _evaluate(self, sizes: Any) -> list[int]:
        return [int(n.node.expr.subs(self._extents)) if isinstance(n, torch.SymInt) else n for n in sizes]

    def run_node(self, n: fx.Node) -> Any:
        traced = n.meta.get("val")
        if n.op == "placeholder":
            if not isinstance(traced, Tensor):
                return traced
            sizes, strides = self._evaluate(traced.shape), self._evaluate(traced.stride())
            return torch.empty_strided(sizes, strides, dtype=traced.dtype, device=traced.device)
        result = super().run_node(n)
        for x, expected in zip(_pytree.tree_leaves(result), _pytree.tree_leaves(traced), strict=False):
            if isinstance(expected, Tensor) and list(x.shape) != self._evaluate(expected.shape):
                raise ValueError(f"{n.name} has another shape")
        return result


def keeps_shapes(program: ExportedProgram, extents: Mapping[Any, int]) -> bool:
    """False if, with these values of its symbols, an op fails or acts otherwise, as `squeeze` would."""
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            _ShapeChecker(program, extents).run()
    except (AssertionError, IndexError, RuntimeError, ValueError):
        return False
    return True


def _computations(program: ExportedProgram) -> list[fx.Node]:
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, fx.GraphModule)]
    return [
        node
        for graph in graphs
        for node in graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
        and not node.target.is_view
        and node.target._schema.name not in _COPIES
        and any(isinstance(x, Tensor) for x in _pytree.tree_leaves(node.meta.get("val")))
    ]


def takes_same_branches(dynamic: ExportedProgram, fixed: ExportedProgram) -> bool:
    """Whether two traces of a function compute with the same ops, and with the same arguments where both are fixed."""

    def agree(a: fx.Node, b: fx.Node) -> bool:
        pairs = zip(*(_pytree.tree_leaves((node.args, node.kwargs)) for node in (a, b)), strict=False)
        same_op = a.target.overloadpacket == b.target.overloadpacket  # type: ignore[union-attr]
        return same_op and all(isinstance(x, fx.Node) or repr(x) == repr(y) for x, y in pairs)

    general, special = _computations(dynamic), _computations(fixed)
    return len(general) == len(special) and all(map(agree, general, special))
