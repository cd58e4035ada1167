"""Brings a program's tensors to the device for as long as it is being exported."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from tarry._core import native
from tarry._core.patching import on_tarry
from tarry._export.capture import export_error, stage

_DEVICE = "tarry:0"


def grad_of(tensor: Tensor) -> Tensor | None:
    return tensor.grad if tensor.is_leaf else None


class DeviceCopies:
    """Swaps each tensor's data for a copy on the device, so that every reference to the tensor sees the copy."""

    def __init__(self, examples: Iterable[Tensor]) -> None:
        # Whether the program itself uses tarry. If not, it has one device, so `Tensor.to` never copies.
        self.uses_device = any(map(on_tarry, examples))
        self._originals: dict[int, tuple[Tensor, Tensor, Tensor | None, int]] = {}
        self._initial_data: dict[int, tuple[Tensor, Tensor]] = {}  # Each tensor's data when a call begins.
        self._external: list[tuple[Tensor, int]] | None = None  # Tensors over foreign memory, with versions.
        self._storages: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def leaves(self) -> list[Tensor]:
        """The tracked tensors that get gradients."""
        return [tensor for tensor, *_ in self._originals.values() if tensor.is_leaf and tensor.requires_grad]

    def initial_data(self) -> list[tuple[Tensor, Tensor]]:
        return list(self._initial_data.values())

    def track(self, tensor: Tensor) -> None:
        """Records the data, gradient and version that `restore` gives back to a tensor."""
        if id(tensor) not in self._originals and not torch.nn.parameter.is_lazy(tensor):
            self.uses_device |= on_tarry(tensor)
            version = -1 if tensor.is_inference() else tensor._version
            self._originals[id(tensor)] = tensor, tensor.data, grad_of(tensor), version
            self._initial_data[id(tensor)] = tensor, tensor.data
            if (grad := grad_of(tensor)) is not None:
                self.track(grad)

    def move(self, tensor: Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            raise export_error(native.source_line(), "a lazy module has no weights yet; call it once before exporting")
        if on_tarry(tensor) or tensor.is_meta:
            return
        if tensor.layout != torch.strided or tensor.is_quantized:
            raise export_error(native.source_line(), "a file cannot hold a sparse or quantized tensor")
        self.track(tensor)
        if self._external is not None and not (tensor.untyped_storage().resizable() or tensor.is_inference()):
            self._external.append((tensor, tensor._version))
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = self._copy_of(tensor.data)
        self._initial_data[id(tensor)] = tensor, tensor.data
        if (grad := grad_of(tensor)) is not None:
            self.move(grad)

    def begin_recording(self) -> None:
        """Called once all tensors that outlast a call have been moved."""
        self._external = []

    def refuse_lost_writes(self) -> None:
        """Rejects a write to a tensor that a call made over NumPy's memory, since the array may outlast the call."""
        if any(tensor._version != version for tensor, version in self._external or ()):
            reason = "it writes to a NumPy array, which a file cannot; keep the tensor between calls, or clone it"
            raise export_error(native.source_line(), reason)

    def would_copy(self, tensor: Tensor, device: torch.device) -> bool:
        """Whether moving `tensor` to `device` makes a copy, when the program is not being exported."""
        is_copy = any(copy._cdata == tensor.untyped_storage()._cdata for _, copy in self._storages.values())
        return self.uses_device and is_copy == (device.type == "tarry")

    def _copy_of(self, tensor: Tensor) -> Tensor:
        """Copies a tensor to the device. The copies of tensors that share memory share it too."""
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            is_dense = torch._prims_common.is_non_overlapping_and_dense_or_false(tensor)
            whole = tensor.new_empty(0).set_(storage)
            if is_dense and tensor.nbytes == storage.nbytes():  # Keeps its shape, which the compiler may shard.
                whole = whole.as_strided(tensor.shape, tensor.stride(), 0)
            self._storages[storage._cdata] = storage, stage(whole).untyped_storage()
        copy = torch.empty(0, dtype=tensor.dtype, device=_DEVICE)
        copy.set_(self._storages[storage._cdata][1], tensor.storage_offset(), tensor.shape, tensor.stride())
        torch._C._set_conj(copy, tensor.is_conj())
        torch._C._set_neg(copy, tensor.is_neg())
        return copy

    def rewind(self) -> None:
        """Undoes a call's assignments to `data` and `grad`."""
        for tensor, data in self._initial_data.values():
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = data
        for tensor, _, grad, _ in self._originals.values():
            if tensor.is_leaf and tensor.grad is not grad:
                tensor.grad = grad

    def restore(self) -> None:
        self._initial_data = {key: (tensor, data) for key, (tensor, data, _, _) in self._originals.items()}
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


class RedirectToDevice(TorchFunctionMode):
    """Redirects a program that was written for any device to tarry."""

    def __init__(self, copies: DeviceCopies) -> None:
        super().__init__()
        self._copies = copies

    def __torch_function__(
        self, func: Callable[..., Any], types: Iterable[Any], args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.cpu, Tensor.cuda):
            func, args, kwargs = Tensor.to, (args[0], func.__name__), {}
        destination = _destination(args[1:], kwargs) if func is Tensor.to else None
        args = [self._move(argument) for argument in args]
        kwargs = {name: self._move(argument) for name, argument in kwargs.items()}
        if destination is not None and destination.type != "meta":
            args[1:2] = [_DEVICE if isinstance(first, str) else first for first in args[1:2]]
            if self._copies.would_copy(args[0], destination):
                args[0] = args[0].clone()
        if func in (Tensor.numpy, Tensor.__array__):
            args[0] = args[0].cpu()
        creates = func in _device_constructors() or (
            func is torch.normal and not any(map(on_tarry, [*args, *kwargs.values()]))
        )
        if func is not torch.device and (creates or kwargs.get("device") is not None):
            kwargs["device"] = self._move(torch.device(kwargs.get("device") or _DEVICE))
        result = func(*args, **kwargs)
        self._copies.refuse_lost_writes()
        return result

    def _move(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            self._copies.move(value)
        elif isinstance(value, list | tuple):
            for item in value:
                self._move(item)
        elif isinstance(value, torch.device) and value.type != "meta":
            return torch.device(_DEVICE)
        elif isinstance(value, torch.Generator) and value.device.type != "tarry":
            reason = "a file cannot draw from a generator of another device; use torch.Generator('tarry'), or none"
            raise export_error(native.source_line(), reason)
        return value
