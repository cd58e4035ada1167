"""Turns `self.h = f(self.h)` and `p.data = ...` into the updates in place that a file can carry over."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.utils import _pytree

from tarry._adaptations import on_tarry
from tarry._export.native import is_plain
from tarry._export.reach import Holder, Reach


def _fits(new: Any, old: Any) -> bool:
    return all(isinstance(t, Tensor) and is_plain(t) for t in (new, old)) and (new.shape, new.dtype) == (
        old.shape,
        old.dtype,
    )


def _pairs(new: Any, old: Any) -> list[tuple[Tensor, Tensor]]:
    """The tensors of two tuples, say, that are alike in all but their values."""
    if new is old:
        return []
    (news, new_nesting), (olds, old_nesting) = _pytree.tree_flatten(new), _pytree.tree_flatten(old)
    pairs = list(zip(news, olds, strict=False))
    alike = new_nesting == old_nesting and all(_fits(*pair) or pair[0] is pair[1] is None for pair in pairs)
    return [pair for pair in pairs if pair[0] is not None] if alike else []


def _assigned_keys(holder: Holder) -> list[Any]:
    slots = holder.read()
    return [key for key, old in holder.original.items() if _pairs(slots.get(key), old)]


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("tarry", copy=True).requires_grad_(tensor.requires_grad and tensor.is_leaf)


class Assignments:
    """The slots that have got another tensor of the same type, and the tensors that have got other data."""

    def __init__(self, reach: Reach, starts: list[tuple[Tensor, Tensor]]) -> None:
        """`starts` has tensors with the data that they had when `reach` was made."""
        self._slots = [(holder, keys) for holder in reach.holders if (keys := _assigned_keys(holder))]
        self._data = [(t, data) for t, data in starts if on_tarry(data) and _fits(t, data) and not t.is_set_to(data)]

    def __len__(self) -> int:
        return sum(len(keys) for _, keys in self._slots) + len(self._data)

    def separate(self) -> None:
        """Before a call: what each starts with may have other uses, which an update in place must not affect."""
        for holder, keys in self._slots:
            slots = holder.read()
            holder.write(slots | {key: _pytree.tree_map_only(Tensor, _copy, slots[key]) for key in keys})
        for tensor, data in self._data:
            tensor.data = _copy(data)

    def make_in_place(self) -> None:
        """After a call. All are copied first, since one's new value may be another's old one."""
        updates = [(data, _copy(tensor)) for tensor, data in self._data]
        for holder, keys in self._slots:
            slots = holder.read()
            updates += [(old.data, _copy(new)) for key in keys for new, old in _pairs(slots[key], holder.original[key])]
            holder.write(slots | {key: holder.original[key] for key in keys})
        for tensor, data in self._data:
            tensor.data = data
        for old, new in updates:
            old.copy_(new.detach())
