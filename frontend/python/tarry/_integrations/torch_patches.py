"""Patches PyTorch's Python where it assumes that a tensor has an address. Other devices are unaffected."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from tarry._core.patching import on_tarry, wrap

_LARGEST_PRINTED_WHOLE = 2**22

_library = torch.library.Library("aten", "IMPL", "PrivateUse1")


def _edges(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """The `count` elements at both ends of each dimension, and one more that stands for those between."""
    for dim, size in enumerate(tensor.shape):
        if size > 2 * count + 1:
            tensor = torch.cat([tensor.narrow(dim, 0, count + 1), tensor.narrow(dim, size - count, count)], dim)
    return tensor


def _format(original: Callable[..., str], tensor: torch.Tensor, indent: int) -> str:
    """Formats a host copy, since PyTorch's formatter reads a tensor many times, element by element."""
    if not on_tarry(tensor):
        return original(tensor, indent)
    options = torch._tensor_str.PRINT_OPTS
    if tensor.numel() <= max(options.threshold, _LARGEST_PRINTED_WHOLE):
        return original(tensor.cpu(), indent)
    edges = _edges(tensor, options.edgeitems).cpu()
    with torch._tensor_str.printoptions(threshold=0):
        return original(edges, indent)


def _write_file(original: Callable[..., None], storage: torch.UntypedStorage, *args: Any) -> None:
    """Writes a host copy, since `pickle` and the legacy format of `torch.save` read the storage's address."""
    original(storage.cpu() if on_tarry(storage) else storage, *args)


def _read_file(original: Callable[..., Any], storage: torch.UntypedStorage, *args: Any) -> Any:
    if not on_tarry(storage):
        return original(storage, *args)
    return storage.copy_(original(torch.UntypedStorage(storage.nbytes()), *args))


def _share(original: Callable[..., Any], storage: torch.UntypedStorage, *args: Any) -> Any:
    if on_tarry(storage):
        raise RuntimeError("a tensor on 'tarry' cannot be shared with another process; send tensor.cpu() instead")
    return original(storage, *args)


def _compile(original: Callable[..., Any], backend: Any, graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
    """Skips Inductor, which cannot target the device. tarry compiles whatever it runs anyway."""
    values = (node.meta.get("example_value") for node in graph.graph.nodes)
    return graph.forward if any(map(on_tarry, values)) else original(backend, graph, inputs)


def _refuse_to_nest(*_: object) -> NoReturn:
    raise NotImplementedError("tarry has no nested tensors; give nn.TransformerEncoder enable_nested_tensor=False")


def _kaiser_window(*args: Any, device: torch.device, **options: Any) -> torch.Tensor:
    """PyTorch's kernel for all devices needs an address."""
    return torch.kaiser_window(*args, device="cpu", **options).to(device)


def install() -> None:
    wrap(torch._tensor_str, "_tensor_str", _format)
    wrap(torch.UntypedStorage, "_write_file", _write_file)
    wrap(torch.UntypedStorage, "_set_from_file", _read_file)
    wrap(torch.UntypedStorage, "_share_fd_cpu_", _share)
    wrap(torch.UntypedStorage, "_share_filename_cpu_", _share)
    wrap(torch._TorchCompileInductorWrapper, "__call__", _compile)
    # Returning False makes nn.TransformerEncoder use padded tensors rather than nested ones.
    _library.impl("_nested_tensor_from_mask_left_aligned", lambda *_: False)
    _library.impl("_nested_tensor_from_mask", _refuse_to_nest)
    for overload in ("", ".periodic", ".beta"):
        _library.impl(f"kaiser_window{overload}", _kaiser_window)
    _library.impl("record_stream", lambda *_: None)
