"""`data_ptr()` and `__cuda_array_interface__` for tensors on the device.

A real address computes the tensor, gathers it on the first device, and keeps it there. Many libraries ask for the
address of every weight, only to learn which weights share memory. They get a `Location` instead, which costs nothing.
"""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any, NoReturn

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from tarry._core.patching import hide_from_dynamo, on_tarry

# Where the shim's own data pointers begin. See `NewAddress` in frontend/torch/device/storage.cc.
_FIRST_LOCATION = 2**62
# The packages whose own code does no more with an address than compare it.
_COMPARERS = {"accelerate", "huggingface_hub", "peft", "safetensors", "torch", "torch_geometric", "transformers"}

_tensor_pointer = torch.Tensor.data_ptr
_storage_pointer = torch.UntypedStorage.data_ptr
_start_of_storage = torch._C._data_address  # type: ignore[attr-defined]
_array_interface = vars(torch.Tensor)["__cuda_array_interface__"]
# A consumer of the array interface keeps the tensor alive for as long as it uses the memory.
_exported: WeakTensorKeyDictionary = WeakTensorKeyDictionary()


@functools.total_ordering
class Location:
    """Says which memory a tensor shares with others, as an address would. It raises if it is used as an address."""

    __slots__ = ("_number", "_why")

    def __init__(self, number: int, why: str) -> None:
        self._number, self._why = number, why

    def __eq__(self, other: object) -> bool:
        return self._number == (other._number if isinstance(other, Location) else other)

    def __lt__(self, other: Location | int) -> bool:
        return self._number < (other._number if isinstance(other, Location) else other)

    def __hash__(self) -> int:
        return hash(self._number)

    def __add__(self, offset: int) -> Location:
        return Location(self._number + offset, self._why)

    __radd__ = __add__

    def __sub__(self, other: Location | int) -> Location | int:
        return self._number - other._number if isinstance(other, Location) else self + -other

    def __mod__(self, alignment: int) -> int:
        return self._number % alignment

    def __index__(self) -> NoReturn:
        raise RuntimeError(f"this tensor on 'tarry' has no address, since {self._why}")

    @property
    def _as_parameter_(self) -> NoReturn:
        """What ctypes asks of an argument."""
        self.__index__()

    def __repr__(self) -> str:
        return f"<location {self._number - _FIRST_LOCATION:#x} on 'tarry', not an address>"


def lending() -> tuple[torch.device, str]:
    """PyTorch's own name for the hardware that holds shared tensors, and the reason if none can be shared now."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        device, refusal = torch.ops.tarry.lending.default()
    return device, refusal


def share(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU or CUDA tensor in the memory of `tensor`. While it lives, each op on that memory runs at once."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        # An empty storage has no memory to lend.
        lent = tensor if tensor.numel() else tensor.new_empty(1).as_strided(tensor.shape, tensor.stride())
        return torch.ops.tarry.share.default(lent)


def _address(location: int, caller: FrameType, tensor: torch.Tensor) -> int | Location:
    # A typed storage passes the question on to its untyped one.
    while caller.f_code.co_name in ("data_ptr", "_data_ptr") and caller.f_back:
        caller = caller.f_back
    package = caller.f_globals.get("__name__", "").partition(".")[0]
    if package in _COMPARERS:
        return Location(location, f"it was asked for by {package}, which tarry expects only to compare addresses")
    if refusal := lending()[1]:
        return Location(location, refusal)
    with torch._C.DisableTorchFunction():
        return _tensor_pointer(share(tensor))


@functools.wraps(_tensor_pointer)
def _tensor_address(tensor: torch.Tensor) -> int | Location:
    with torch._C.DisableTorchFunction():
        is_foreign = tensor.is_cpu or tensor.is_cuda or not torch._C._has_storage(tensor)
        start = 0 if is_foreign else _start_of_storage(tensor)
        if start >= _FIRST_LOCATION:
            location = start + int(tensor.storage_offset()) * tensor.itemsize
            return _address(location, sys._getframe(1), tensor) if tensor.numel() else 0
    return _tensor_pointer(tensor)


@functools.wraps(_storage_pointer)
def _storage_address(storage: torch.UntypedStorage) -> int | Location:
    if storage.device.type != "tarry":
        return _storage_pointer(storage)
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        whole = torch.empty(0, dtype=torch.uint8, device="tarry").set_(storage)
    return _address(_start_of_storage(whole), sys._getframe(1), whole) if storage.nbytes() else 0


def _describe_array(tensor: torch.Tensor) -> Any:
    if not on_tarry(tensor) or tensor.layout != torch.strided:
        return _array_interface.fget(tensor)
    device, refusal = lending()
    if refusal or device.type != "cuda":
        raise AttributeError(
            f"this tensor on 'tarry' has no __cuda_array_interface__, since {refusal or 'tarry runs on the CPU'}"
        )
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
        raise RuntimeError("__cuda_array_interface__ cannot describe this tensor; use detach() and resolve_conj()")
    shared = _exported[tensor] = share(tensor)
    return _array_interface.fget(shared)


def install() -> None:
    for owner, function in ((torch.Tensor, _tensor_address), (torch.UntypedStorage, _storage_address)):
        hide_from_dynamo(function)
        setattr(owner, function.__name__, function)
    setattr(torch.Tensor, _array_interface.fget.__name__, property(_describe_array, doc=_array_interface.__doc__))
