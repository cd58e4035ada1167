"""Makes an optimizer keep all of its changing state on the device, from its first step on."""

from __future__ import annotations

import collections
from typing import Any

import torch
from torch import Tensor, optim

from tarry._core import native
from tarry._export.capture import export_error
from tarry._export.device_copies import DeviceCopies

# The fused steps of these take the step count and learning rate as tensors, with precise bias corrections.
_FUSED = (optim.SGD, optim.Adam, optim.AdamW, optim.Adagrad)

_TAKE_A_STEP = "; take one step before exporting"


class _WatchedState(collections.UserDict[str, Any]):
    """A parameter's state, which records the initial value of each new entry and the line that created it."""

    def __init__(self, existing: dict[str, Any]) -> None:
        super().__init__()
        self.data.update(existing)
        self.created: dict[str, tuple[Any, str]] = {}

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self.data:
            self.created[key] = value.detach().clone() if isinstance(value, Tensor) else value, native.source_line()
        self.data[key] = value


def keep_on_device(optimizer: optim.Optimizer, copies: DeviceCopies) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            copies.move(parameter)
        can_fuse = isinstance(optimizer, _FUSED) and not any(map(Tensor.is_complex, group["params"]))
        if can_fuse and "fused" in group and not group.get("differentiable"):
            group.update(fused=True, foreach=False)
        elif "capturable" in group:
            group["capturable"] = True
        else:
            continue
        if not isinstance(group["lr"], Tensor):
            group["lr"] = torch.tensor(group["lr"], dtype=torch.float64, device="cpu")
        copies.move(group["lr"])
    for state in optimizer.state.values():
        for value in state.values() if isinstance(state, dict) else ():
            if isinstance(value, Tensor):
                copies.move(value)


def watch(optimizer: optim.Optimizer) -> None:
    """Records the state that the first step creates. A file needs it beforehand, since all its steps are alike."""
    watched = {
        key: _WatchedState(state) if isinstance(state, dict) else state for key, state in optimizer.state.items()
    }
    optimizer.state = collections.defaultdict(lambda: _WatchedState({}), watched)


def start_momentum(optimizer: optim.Optimizer) -> None:
    if any("max_momentum" in group for group in optimizer.param_groups):
        reason = "the scheduler changes the momentum, which a file holds fixed; give it cycle_momentum=False"
        raise export_error(native.source_line(), reason)
    # SGD starts its momentum at the first gradient. Without dampening, a step from zeros does the same.
    for group in optimizer.param_groups if isinstance(optimizer, optim.SGD) else ():
        for parameter in group["params"]:
            if not group["momentum"] or parameter.grad is None or "momentum_buffer" in optimizer.state[parameter]:
                continue
            if group["dampening"]:
                raise export_error(native.source_line(), "SGD does not dampen its first step" + _TAKE_A_STEP)
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def created_state(optimizer: optim.Optimizer) -> dict[Tensor, dict[str, Any]]:
    """The initial values of the state that a watched optimizer created. The capture must still be under way."""

    def read(key: str, value: Any, line: str) -> Any:
        try:
            return value.cpu() if isinstance(value, Tensor) else value
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            reason = f"{type(optimizer).__name__} starts its '{key}' from what the first step computes"
            raise export_error(line, reason + _TAKE_A_STEP) from error

    return {
        parameter: {key: read(key, *first) for key, first in state.created.items()}
        for parameter, state in optimizer.state.items()
        if isinstance(state, _WatchedState) and state.created
    }


def named_tensors(optimizer: optim.Optimizer, name: str, parameter_names: dict[int, str]) -> list[tuple[str, Any]]:
    groups = optimizer.param_groups
    named = [(f"{name}.lr.{i}" if groups[1:] else f"{name}.lr", group.get("lr")) for i, group in enumerate(groups)]
    for i, parameter in enumerate(parameter for group in groups for parameter in group["params"]):
        prefix = f"{name}.{parameter_names.get(id(parameter), i)}"
        named += [(f"{prefix}.{key}", value) for key, value in optimizer.state.get(parameter, {}).items()]
    return [(name, value) for name, value in named if isinstance(value, Tensor)]
