"""Puts tensors on the device that have no data in the place of a program's own, for as long as it is being planned."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tarry._core import native
from tarry._core.patching import on_tarry
from tarry._diagnostics.roles import Role, assign
from tarry._export import capture

_DEVICE = "tarry:0"
# A tensor of up to this size keeps its data, since a library may choose what to do by reading a mask or a length.
_MOST_BYTES_WITH_DATA = 1 << 24


def placeholder_for(tensor: Tensor, with_data: bool = True) -> Tensor:
    """A leaf on the device that is like `tensor`."""
    if torch.nn.parameter.is_lazy(tensor):
        raise RuntimeError("cannot plan: a lazy module has no weights yet; call it once first")
    with torch._C.DisableTorchFunction(), torch.inference_mode(tensor.is_inference()):
        if tensor.layout != torch.strided or (with_data and _has_little_data(tensor)):
            result = tensor.detach().to(_DEVICE, copy=True)
        else:
            result = torch.empty_like(tensor, device=_DEVICE)
            native.core.tarry_plan_placeholder(capture.view_of(result))
        return result.requires_grad_(tensor.requires_grad)


def _has_little_data(tensor: Tensor) -> bool:
    return not tensor.is_meta and tensor.nbytes <= _MOST_BYTES_WITH_DATA


class Placeholders:
    """Swaps the insides of tensors, so that every reference sees the stand-in and the originals are never touched."""

    def __init__(self) -> None:
        self._swapped: dict[int, tuple[Tensor, Tensor]] = {}

    def swap(self, tensor: Tensor, role: Role = Role.NONE) -> None:
        if id(tensor) in self._swapped:
            return
        # A model's weights are many, however small each is.
        stand_in = placeholder_for(tensor, with_data=role == Role.NONE or tensor.dim() == 0)
        assign([stand_in], role)
        self._exchange(tensor, stand_in)

    def protect(self, tensor: Tensor) -> None:
        """Swaps in a copy of a tensor that is to stay on the host, such as an optimizer's count of steps."""
        if id(tensor) not in self._swapped:
            self._exchange(tensor, tensor.detach().clone())

    def _exchange(self, tensor: Tensor, stand_in: Tensor) -> None:
        torch._C._swap_tensor_impl(tensor, stand_in)
        self._swapped[id(tensor)] = tensor, stand_in

    def on_device(self, tensor: Tensor) -> Tensor:
        if on_tarry(tensor):
            return tensor
        if tensor.requires_grad and tensor.is_leaf:
            self.swap(tensor, Role.WEIGHT)
            return tensor if on_tarry(tensor) else tensor.to(_DEVICE)
        return placeholder_for(tensor)

    def restore(self) -> None:
        torch.clear_autocast_cache()  # It has weak references, which forbid a swap.
        while self._swapped:
            torch._C._swap_tensor_impl(*self._swapped.popitem()[1])


def _tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif type(value) in (list, tuple):
            yield from _tensors_in(value)


def _is_device(value: Any, *kinds: str) -> bool:
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] in kinds


class StayOnDevice(TorchFunctionMode):
    """Lets a program for `meta`, CUDA or the CPU record on tarry. Work on CPU tensors alone stays on the CPU."""

    def __init__(self, placeholders: Placeholders) -> None:
        super().__init__()
        self._placeholders = placeholders

    def __torch_function__(
        self, func: Callable[..., Any], types: Iterable[Any], args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func is Tensor.cuda:
            func, args, kwargs = Tensor.to, (args[0], _DEVICE), {}
        if func is Tensor.to:
            # A program for the CPU moves its batch to where it takes its weights to be.
            elsewhere = ("meta", "cuda", "cpu") if on_tarry(args[0]) else ("meta", "cuda")
            args = [_DEVICE if _is_device(argument, *elsewhere) else argument for argument in args]
        else:
            elsewhere = ("meta", "cuda")
        if _is_device(kwargs.get("device"), *elsewhere):
            kwargs["device"] = _DEVICE
        if any(x.is_meta or on_tarry(x) for x in _tensors_in([*args, *kwargs.values()])):
            args = [self._move(argument) for argument in args]
            kwargs = {name: self._move(argument) for name, argument in kwargs.items()}
        return func(*args, **kwargs)

    def _move(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._move, value))
        if not isinstance(value, Tensor) or (value.is_cpu and value.dim() == 0 and not value.requires_grad):
            return value
        return self._placeholders.on_device(value)
