"""Turns `self.h = f(self.h)` and `p.data = ...` into the updates in place that a file can carry over."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.utils import _pytree

from tarry._core.patching import on_tarry
from tarry._export.capture import is_exportable
from tarry._export.reachable import Container, ReachableObjects


def _same_type(new: Any, old: Any) -> bool:
    exportable = all(isinstance(t, Tensor) and is_exportable(t) for t in (new, old))
    return exportable and (new.shape, new.dtype) == (old.shape, old.dtype)


def _pairs(new: Any, old: Any) -> list[tuple[Tensor, Tensor]]:
    """Pairs the tensors of two pytrees that differ only in their values. Empty for any other pytrees."""
    if new is old:
        return []
    (news, new_nesting), (olds, old_nesting) = _pytree.tree_flatten(new), _pytree.tree_flatten(old)
    pairs = list(zip(news, olds, strict=False))
    alike = new_nesting == old_nesting and all(_same_type(*pair) or pair[0] is pair[1] is None for pair in pairs)
    return [pair for pair in pairs if pair[0] is not None] if alike else []


def _assigned_keys(container: Container) -> list[Any]:
    entries = container.read()
    return [key for key, old in container.original.items() if _pairs(entries.get(key), old)]


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("tarry", copy=True).requires_grad_(tensor.requires_grad and tensor.is_leaf)


class Assignments:
    """The entries that were assigned another tensor of the same type, and the tensors whose `data` was assigned."""

    def __init__(self, reachable: ReachableObjects, initial_data: list[tuple[Tensor, Tensor]]) -> None:
        """`initial_data` pairs tensors with the data that they had when `reachable` was made."""
        self._entries = [(container, keys) for container in reachable.containers if (keys := _assigned_keys(container))]
        on_device = [(t, data) for t, data in initial_data if on_tarry(data)]
        self._data = [(t, data) for t, data in on_device if _same_type(t, data) and not t.is_set_to(data)]

    def __len__(self) -> int:
        return sum(len(keys) for _, keys in self._entries) + len(self._data)

    def unalias(self) -> None:
        """Before a call, copies each assigned tensor, so that an update in place cannot affect its aliases."""
        for container, keys in self._entries:
            entries = container.read()
            container.write(entries | {key: _pytree.tree_map_only(Tensor, _copy, entries[key]) for key in keys})
        for tensor, data in self._data:
            tensor.data = _copy(data)

    def make_in_place(self) -> None:
        """After a call, copies new values into the old tensors, through temporaries in case two were swapped."""
        updates = [(data, _copy(tensor)) for tensor, data in self._data]
        for container, keys in self._entries:
            entries, original = container.read(), container.original
            updates += [(old.data, _copy(new)) for key in keys for new, old in _pairs(entries[key], original[key])]
            container.write(entries | {key: original[key] for key in keys})
        for tensor, data in self._data:
            tensor.data = data
        for old, new in updates:
            old.copy_(new.detach())
