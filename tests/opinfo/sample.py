"""A call that computes values and gradients on any device."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves, tree_map


@dataclass
class Sample:
    """`call(move)` gives the results, having passed everything that it holds through `move`."""

    call: Callable
    differentiable: Callable = lambda results: results
    is_invalid: bool = False  # Whether it is meant to raise.

    @classmethod
    def of(cls, function, *args, **kwargs):
        def call(move):
            moved_args, moved_kwargs = move((args, kwargs))
            return function(*moved_args, **moved_kwargs)

        return cls(call)

    def run(self, device, precise=False):
        """The results, the gradients and the inputs that may be written, by name. `precise` computes in float64."""
        inputs = []
        results = self.call(functools.partial(tree_map, functools.partial(_move, device, precise, inputs)))
        found = {f"result {i}": result for i, result in enumerate(tree_leaves(results))}
        for name, result in found.items():
            assert not isinstance(result, torch.Tensor) or result.device.type == device, f"{name} is not on {device}"
        found |= {f"input {i}": x for i, x in enumerate(inputs) if not x.requires_grad and x.layout == torch.strided}
        leaves = [x for x in inputs if x.requires_grad]
        if leaves and any(map(_requires_grad, tree_leaves(results))):
            outputs = list(filter(_requires_grad, tree_leaves(self.differentiable(results))))
            generator = torch.Generator().manual_seed(0)
            # Every float type holds these weights exactly.
            weights = [(torch.randint(-32, 33, y.shape, generator=generator) / 16).to(y.dtype) for y in outputs]
            weights = [(w * complex(1, 0.5) if w.is_complex() else w).to(device) for w in weights]
            gradients = torch.autograd.grad(outputs, leaves, weights, allow_unused=True, materialize_grads=True)
            found |= {f"gradient {i}": gradient for i, gradient in enumerate(gradients)}
        return {name: x.detach().cpu() if isinstance(x, torch.Tensor) else x for name, x in found.items()}


def _requires_grad(leaf):
    return isinstance(leaf, torch.Tensor) and leaf.requires_grad and leaf.layout == torch.strided


def _move(device, precise, inputs, leaf):
    if isinstance(leaf, torch.nn.Module):
        module = copy.deepcopy(leaf).to(device, torch.float64 if precise else None)
        inputs += [*module.parameters(), *module.buffers()]
        return module
    if isinstance(leaf, torch.device) or (isinstance(leaf, str) and leaf == "cpu"):
        return device
    if isinstance(leaf, torch.dtype) and leaf.is_floating_point and precise:
        return torch.float64
    if not isinstance(leaf, torch.Tensor):
        return leaf
    x, dtype = leaf.detach(), torch.float64 if precise and leaf.is_floating_point() else leaf.dtype
    dtype = torch.complex128 if precise and leaf.is_complex() else dtype
    if x.layout != torch.strided or (x.is_contiguous() and x.untyped_storage().nbytes() == x.nbytes):
        x = x.to(device, dtype, copy=True)
    else:  # The whole storage moves, so that gaps, overlaps and offsets stay as they are.
        storage = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0).to(device, dtype, copy=True)
        x = storage.as_strided(x.shape, x.stride(), x.storage_offset())
    inputs.append(x.requires_grad_(leaf.requires_grad))
    return x
