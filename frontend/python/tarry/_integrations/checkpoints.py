"""Loads checkpoints without taking room on the devices twice, and leaves an optimizer's state where it was."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tarry._core.patching import adapt, on_tarry, wrap

# Between PyTorch's entries for CUDA (20) and for any other device (23). No two entries may have the same.
_PRIORITY: Any = 22.5


def stage(tensor: torch.Tensor) -> torch.Tensor:
    """As `tensor.to("tarry")`, but the copy takes no room on the devices until it is used."""
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.requires_grad
    return torch.ops.tarry.stage.default(tensor) if is_plain and tensor.is_cpu else tensor.to("tarry")


def stage_storage(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    if storage.device.type != "cpu":
        return storage.to(device=torch.device("tarry"))
    return stage(torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)).untyped_storage()


def _restore(storage: Any, location: str) -> torch.UntypedStorage | None:
    return stage_storage(storage) if location in ("tarry", "tarry:0") else None


def _cast_state(
    original: Callable[..., Any],
    param: torch.Tensor,
    value: torch.Tensor,
    param_id: int,
    param_groups: Any,
    key: Any = None,
) -> Any:
    """The old state is still on the devices. A step count keeps its type, and may have to stay on the CPU."""
    if on_tarry(param) and value.is_cpu and value.dim() > 0 and key != "step":
        value = stage(value.to(param.dtype) if param.is_floating_point() else value)
    return original(param, value, param_id, param_groups, key)


def _load_optimizer(original: Callable[..., Any], self: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> Any:
    """Each tensor of the new state is placed as the one that it replaces, or else as its parameter."""
    previous = self.state
    result = original(self, *args, **kwargs)
    for parameter, state in self.state.items():
        if not on_tarry(parameter) or not isinstance(state, dict):
            continue
        for name, tensor in state.items():
            model = previous.get(parameter, {}).get(name, parameter)
            if on_tarry(tensor) and on_tarry(model):
                torch.ops.tarry.place_like.default(tensor, model)
    return result


def install() -> None:
    torch.serialization.register_package(_PRIORITY, lambda _: None, _restore)
    adapt(torch.optim.Optimizer, "_process_value_according_to_param_policy", _cast_state)
    wrap(torch.optim.Optimizer, "load_state_dict", _load_optimizer)
