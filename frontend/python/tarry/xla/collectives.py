"""PyTorch/XLA's collectives, which need no process group. `pin_layout` is XLA's concern, and is ignored."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _broadcast_coalesced
from torch.utils._pytree import tree_map_only

import tarry
from tarry._distributed import ranks

REDUCTIONS = {
    "sum": dist.ReduceOp.SUM,
    "mul": dist.ReduceOp.PRODUCT,
    "and": dist.ReduceOp.BAND,
    "or": dist.ReduceOp.BOR,
    "min": dist.ReduceOp.MIN,
    "max": dist.ReduceOp.MAX,
}
_BUCKET_BYTES = 25 << 20


def _group(groups: Sequence[Sequence[int]] | None = None) -> dist.ProcessGroup:
    if groups and [list(group) for group in groups] != [list(range(tarry.process_count()))]:
        raise NotImplementedError("`groups` is unsupported: use torch.distributed.new_group")
    return ranks.world()


def _reduce_in_place(tensors: Iterable[Tensor], op: Any, group: dist.ProcessGroup) -> None:
    """Reduces the tensors in buckets of one dtype each."""
    if group.size() == 1:
        return
    options = dist.distributed_c10d.AllreduceCoalescedOptions()
    options.reduceOp = op
    for bucket in torch._utils._take_tensors([tensor.detach() for tensor in tensors], _BUCKET_BYTES):
        group.allreduce_coalesced(bucket, options)


def all_reduce(
    reduce_type: str, inputs: Tensor | Sequence[Tensor], scale: float = 1.0, groups: Any = None, pin_layout: bool = True
) -> Any:
    if reduce_type not in REDUCTIONS:
        raise ValueError(f"reduce_type must be one of {', '.join(REDUCTIONS)}, not {reduce_type!r}")
    tensors = [inputs.detach().clone()] if isinstance(inputs, Tensor) else inputs
    _reduce_in_place(tensors, REDUCTIONS[reduce_type], _group(groups))
    for tensor in tensors if scale != 1 else ():
        tensor.detach().copy_(tensor.detach() * scale)
    return tensors[0] if isinstance(inputs, Tensor) else inputs


def all_gather(value: Tensor, dim: int = 0, groups: Any = None, *, pin_layout: bool = True) -> Tensor:
    parts = value.new_empty((tarry.process_count(), *value.shape))
    dist.all_gather_into_tensor(parts, value.detach(), _group(groups))
    return torch.cat(parts.unbind(), dim) if value.dim() else parts


def gradients_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def reduce_gradients(optimizer: torch.optim.Optimizer, groups: Any = None, pin_layout: bool = True) -> None:
    _reduce_in_place(gradients_of(optimizer), dist.ReduceOp.AVG, _group(groups))


def broadcast_master_param(model: torch.nn.Module) -> None:
    tensors = [tensor.detach() for tensor in itertools.chain(model.parameters(), model.buffers())]
    if tensors:
        _broadcast_coalesced(_group(), tensors, _BUCKET_BYTES, 0)
    tarry.sync()


def on_host(data: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.detach().cpu(), data)


def _gather(tag: str, value: Any) -> list[Any]:
    messages: list[Any] = [None] * tarry.process_count()
    dist.all_gather_object(messages, (tag, value), _group())
    for rank, (other, _) in enumerate(messages):
        if other != messages[0][0]:
            raise RuntimeError(f"rank 0 is at the rendezvous {messages[0][0]!r}, but rank {rank} is at {other!r}")
    return [value for _, value in messages]


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], Any]) -> Any:
    return reduce_fn(_gather(tag, on_host(data)))


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    _group([replicas] if replicas else None)
    return _gather(tag, payload.encode() if isinstance(payload, str) else bytes(payload))
