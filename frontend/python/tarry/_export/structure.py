"""How tensors are nested in arguments and results, as data that JSON can hold."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

# One of {"tensor": name}, {"constant": value}, and {"tuple" or "list" or "dict": [[key, tree], ...]}.
# The first kind has "complex" too if it is so, and the last has "fields" too if its keys are also attributes.
Tree = dict[str, Any]

_CONSTANTS = (type(None), bool, int, float, str)


class Record(dict[str, Any]):
    """Stands for a dataclass, or a dictionary that has its keys as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _split(value: Any) -> tuple[str, dict[Any, Any], bool] | None:
    """A container's kind and items, and whether those are fields."""
    if isinstance(value, Mapping):
        return "dict", dict(value), dataclasses.is_dataclass(value)
    if dataclasses.is_dataclass(value):
        return "dict", {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, True
    if isinstance(value, tuple) and (fields := getattr(value, "__match_args__", None)):
        return "tuple", dict(zip(fields, value, strict=True)), True
    if isinstance(value, tuple | list):
        return "list" if isinstance(value, list) else "tuple", dict(enumerate(value)), False
    return None


def describe(value: Any, name: str, tensors: dict[str, Tensor]) -> Tree:
    """Adds the tensors in `value` to `tensors`, under names that start with `name`."""
    if isinstance(value, Tensor):
        while name in tensors:
            name += "_"
        tensors[name] = value
        return {"tensor": name, "complex": True} if value.is_complex() else {"tensor": name}
    if isinstance(value, _CONSTANTS):
        return {"constant": value}
    parts = _split(value)
    if parts is None or not all(isinstance(key, _CONSTANTS) for key in parts[1]):
        raise TypeError(
            f"cannot export '{name}', which is a {type(value).__name__}: a file takes and gives tensors, numbers, "
            "strings and None, and tuples, lists and dictionaries of them"
        )
    kind, items, has_fields = parts
    children = [[key, describe(item, f"{name}.{key}", tensors)] for key, item in items.items()]
    return {kind: children, "fields": True} if has_fields else {kind: children}


def build(tree: Tree, tensors: Mapping[str, Tensor]) -> Any:
    kind, content = next(iter(tree.items()))
    if kind == "constant":
        return content
    if kind == "tensor":
        return torch.view_as_complex(tensors[content]) if "complex" in tree else tensors[content]
    has_fields = "fields" in tree
    items = {key: build(child, tensors) for key, child in content}
    if kind == "dict":
        return Record(items) if has_fields else items
    if has_fields:
        return collections.namedtuple("Output", items, rename=True)(*items.values())
    return list(items.values()) if kind == "list" else tuple(items.values())


def match(tree: Tree, value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Pairs the name of each tensor of `tree` with what `value` has in its place."""
    kind, content = next(iter(tree.items()))
    if kind == "tensor":
        yield content, value
    elif kind == "constant":
        if not isinstance(value, _CONSTANTS) or (value != content and repr(value) != repr(content)):
            raise ValueError(f"'{name}' was exported as the constant {content!r}, and cannot be {value!r}")
    else:
        given, items, _ = _split(value) or ("", {}, False)
        children = dict(content)
        if kind != "dict" and given in ("tuple", "list") and len(items) == len(children):
            items = dict(zip(children, items.values(), strict=True))
        elif kind != given or items.keys() != children.keys():
            expected = f"the keys {list(children)}" if kind == "dict" else f"{len(children)} items"
            raise TypeError(f"'{name}' must be a {kind} with {expected}")
        for key, child in children.items():
            yield from match(child, items[key], f"{name}.{key}")
