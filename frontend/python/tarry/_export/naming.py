"""The names under which a file's weights and state are read out."""

from __future__ import annotations

from torch import Tensor

from tarry._export import optimizers
from tarry._export.device_copies import grad_of
from tarry._export.reachable import ReachableObjects


def name_tensors(reachable: ReachableObjects) -> dict[str, Tensor]:
    """Names the tensors of a single model as its `state_dict` does, and any other by the path that leads to it."""
    inner = {id(child) for _, module in reachable.modules for child in module.children()}
    models = [
        (name, [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
        for name, module in reachable.modules
        if id(module) not in inner
    ]
    models = [(name, tensors) for name, tensors in models if tensors]
    named = [
        (f"{model}.{name}" if model and models[1:] else name, tensor)
        for model, tensors in models
        for name, tensor in tensors
    ]
    first_names = {id(tensor): name for name, tensor in [*reachable.tensors, *reversed(named)]}
    for name, optimizer in reachable.optimizers:
        named += optimizers.named_tensors(optimizer, name if reachable.optimizers[1:] else "optimizer", first_names)
    done = {id(tensor) for _, tensor in named}
    named += [(name, tensor) for name, tensor in reachable.tensors if id(tensor) not in done]
    named += [(f"{name}.grad", grad) for name, tensor in named if (grad := grad_of(tensor)) is not None]

    unique: dict[str, Tensor] = {}
    for name, tensor in named:
        while name in unique or name in ("", "random_count"):
            name += "_"
        unique[name] = tensor
    return unique
