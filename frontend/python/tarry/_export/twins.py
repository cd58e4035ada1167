"""Brings a program's tensors to the device for as long as it is being exported."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from tarry import _native
from tarry._adaptations import on_tarry
from tarry._export.native import refusal

_DEVICE = "tarry:0"


def grad_of(tensor: Tensor) -> Tensor | None:
    return tensor.grad if tensor.is_leaf else None


class Twins:
    """Swaps the data of each tensor for a copy on the device, so that all who refer to the tensor see that."""

    def __init__(self, examples: Iterable[Tensor]) -> None:
        # Whether the program knows of the device. If not, all its tensors are on one device, and none is ever moved.
        self.uses_device = any(map(on_tarry, examples))
        self._originals: dict[int, tuple[Tensor, Tensor, Tensor | None, int]] = {}
        self._starts: dict[int, tuple[Tensor, Tensor]] = {}  # With the data that each has when a call begins.
        self._newcomers: list[tuple[Tensor, int]] | None = None  # With their versions.
        self._storages: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def leaves(self) -> list[Tensor]:
        """Those of the tensors that get gradients."""
        return [tensor for tensor, *_ in self._originals.values() if tensor.is_leaf and tensor.requires_grad]

    def starts(self) -> list[tuple[Tensor, Tensor]]:
        return list(self._starts.values())

    def keep(self, tensor: Tensor) -> None:
        """Notes what `restore` is to give back to a tensor."""
        if id(tensor) not in self._originals and not torch.nn.parameter.is_lazy(tensor):
            self.uses_device |= on_tarry(tensor)
            version = -1 if tensor.is_inference() else tensor._version
            self._originals[id(tensor)] = tensor, tensor.data, grad_of(tensor), version
            self._starts[id(tensor)] = tensor, tensor.data
            if (grad := grad_of(tensor)) is not None:
                self.keep(grad)

    def move(self, tensor: Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            raise refusal(_native.source_line(), "a lazy module has no weights yet; call it once before exporting")
        if on_tarry(tensor) or tensor.is_meta:
            return
        if tensor.layout != torch.strided or tensor.is_quantized:
            raise refusal(_native.source_line(), "a file cannot hold a sparse or quantized tensor")
        self.keep(tensor)
        if self._newcomers is not None and not (tensor.untyped_storage().resizable() or tensor.is_inference()):
            self._newcomers.append((tensor, tensor._version))
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = self._twin_of(tensor.data)
        self._starts[id(tensor)] = tensor, tensor.data
        if (grad := grad_of(tensor)) is not None:
            self.move(grad)

    def settle(self) -> None:
        """All tensors that outlast a call have been moved."""
        self._newcomers = []

    def refuse_lost_writes(self) -> None:
        """A tensor that a call has made over NumPy's memory may stand for an array that outlasts it."""
        if any(tensor._version != version for tensor, version in self._newcomers or ()):
            reason = "it writes to a NumPy array, which a file cannot; keep the tensor between calls, or clone it"
            raise refusal(_native.source_line(), reason)

    def would_copy(self, tensor: Tensor, device: torch.device) -> bool:
        """Whether moving `tensor` to `device` makes a copy, when the program is not being exported."""
        is_twin = any(twin._cdata == tensor.untyped_storage()._cdata for _, twin in self._storages.values())
        return self.uses_device and is_twin == (device.type == "tarry")

    def _twin_of(self, tensor: Tensor) -> Tensor:
        """Tensors that share memory have twins that do."""
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            fills = tensor.nbytes == storage.nbytes() and torch._prims_common.is_non_overlapping_and_dense_or_false(
                tensor
            )
            whole = tensor.new_empty(0).set_(storage)
            if fills:  # Then it goes in its own shape, which the compiler may want to split.
                whole = whole.as_strided(tensor.shape, tensor.stride(), 0)
            self._storages[storage._cdata] = storage, whole.to(_DEVICE).untyped_storage()
        twin = torch.empty(0, dtype=tensor.dtype, device=_DEVICE)
        twin.set_(self._storages[storage._cdata][1], tensor.storage_offset(), tensor.shape, tensor.stride())
        torch._C._set_conj(twin, tensor.is_conj())
        torch._C._set_neg(twin, tensor.is_neg())
        return twin

    def rewind(self) -> None:
        """Takes back what a call has assigned to `data` and `grad`."""
        for tensor, data in self._starts.values():
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = data
        for tensor, _, grad, _ in self._originals.values():
            if tensor.is_leaf and tensor.grad is not grad:
                tensor.grad = grad

    def restore(self) -> None:
        self._starts = {key: (tensor, data) for key, (tensor, data, _, _) in self._originals.items()}
        self.rewind()
        for tensor, _, _, version in self._originals.values():
            if version >= 0:
                torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def _destination(args: Sequence[Any], kwargs: dict[str, Any]) -> torch.device | None:
    """The device that a call of `Tensor.to` names, if it names one."""
    first = args[0] if args else kwargs.get("device")
    if isinstance(first, Tensor):
        return first.device
    return torch.device(first) if isinstance(first, str | torch.device) else None


class OnDevice(TorchFunctionMode):
    """Has a program that was written for any device compute on tarry's."""

    def __init__(self, twins: Twins) -> None:
        super().__init__()
        self._twins = twins

    def __torch_function__(
        self, func: Callable[..., Any], types: Iterable[Any], args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.cpu, Tensor.cuda):
            func, args, kwargs = Tensor.to, (args[0], func.__name__), {}
        destination = _destination(args[1:], kwargs) if func is Tensor.to else None
        args = [self._bring(argument) for argument in args]
        kwargs = {name: self._bring(argument) for name, argument in kwargs.items()}
        if destination is not None and destination.type != "meta":
            args[1:2] = [_DEVICE if isinstance(first, str) else first for first in args[1:2]]
            if self._twins.would_copy(args[0], destination):
                args[0] = args[0].clone()
        if func in (Tensor.numpy, Tensor.__array__):
            args[0] = args[0].cpu()
        creates = func in _device_constructors() or (
            func is torch.normal and not any(map(on_tarry, [*args, *kwargs.values()]))
        )
        if func is not torch.device and (creates or kwargs.get("device") is not None):
            kwargs["device"] = self._bring(torch.device(kwargs.get("device") or _DEVICE))
        result = func(*args, **kwargs)
        self._twins.refuse_lost_writes()
        return result

    def _bring(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            self._twins.move(value)
        elif isinstance(value, list | tuple):
            for item in value:
                self._bring(item)
        elif isinstance(value, torch.device) and value.type != "meta":
            return torch.device(_DEVICE)
        elif isinstance(value, torch.Generator) and value.device.type != "tarry":
            reason = "a file cannot draw from a generator of another device; use torch.Generator('tarry'), or none"
            raise refusal(_native.source_line(), reason)
        return value
