"""Turns a valid call into calls that may be invalid, by changing the value of one argument."""

import math

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

_FLOATS = (-1.0, 0.0, 2.5, 1e5, 1e39, math.inf, math.nan)
_INTEGERS = (-1, 0)
_MOST_ARGUMENTS = 12


def _with_last_element(x, number):
    y = x.detach().clone()
    y[(-1,) * y.dim()] = torch.tensor(number).to(y.dtype)
    return y


def _replacements(leaf, dtype):
    if isinstance(leaf, torch.Tensor):
        if leaf.layout != torch.strided or not leaf.numel() or leaf.dtype == torch.bool:
            return []
        return [_with_last_element(leaf, n) for n in ((-1, 2.5, math.nan) if leaf.is_floating_point() else (-1, 0, 99))]
    if isinstance(leaf, bool) or not isinstance(leaf, int | float):
        return []
    if isinstance(leaf, float):
        return _FLOATS
    return (*_INTEGERS, torch.iinfo(dtype).max + 1) if dtype == torch.int8 else _INTEGERS


def variants(arguments, dtype):
    """Yields copies of the pytree `arguments`, each with one number or one tensor element replaced."""
    leaves, structure = tree_flatten(arguments)
    for position, leaf in enumerate(leaves[:_MOST_ARGUMENTS]):
        for replacement in _replacements(leaf, dtype):
            yield tree_unflatten([*leaves[:position], replacement, *leaves[position + 1 :]], structure)


def signature(arguments):
    """A key that is equal for calls that differ only in sizes and numbers."""
    leaves, structure = tree_flatten(arguments)
    return str(structure), *(leaf if isinstance(leaf, str) else type(leaf) for leaf in leaves)
