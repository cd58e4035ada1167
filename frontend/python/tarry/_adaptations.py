"""The places where PyTorch's Python assumes what a lazy device lacks. Other devices keep their behaviour."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

_LARGEST_PRINTED_WHOLE = 2**22

_library = torch.library.Library("aten", "IMPL", "PrivateUse1")


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function or method with `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, replacement)


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Under `torch.compile`, Dynamo would take the function, and all that it calls, for a part of the program."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def on_tarry(value: Any) -> bool:
    return isinstance(value, torch.Tensor | torch.UntypedStorage) and value.device.type == "tarry"


def _edges(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """The `count` elements at both ends of each dimension, and one more that stands for those between."""
    for dim, size in enumerate(tensor.shape):
        if size > 2 * count + 1:
            tensor = torch.cat([tensor.narrow(dim, 0, count + 1), tensor.narrow(dim, size - count, count)], dim)
    return tensor


def _format(original: Callable[..., str], tensor: torch.Tensor, indent: int) -> str:
    """PyTorch's formatter reads a tensor many times over, and element by element."""
    if not on_tarry(tensor):
        return original(tensor, indent)
    options = torch._tensor_str.PRINT_OPTS
    if tensor.numel() <= max(options.threshold, _LARGEST_PRINTED_WHOLE):
        return original(tensor.cpu(), indent)
    edges = _edges(tensor, options.edgeitems).cpu()
    with torch._tensor_str.printoptions(threshold=0):
        return original(edges, indent)


def _write_file(original: Callable[..., None], storage: torch.UntypedStorage, *args: Any) -> None:
    """`pickle` and the legacy format of `torch.save` would use the storage's address."""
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
    """Inductor cannot target the device, which compiles whatever it runs in any case."""
    values = (node.meta.get("example_value") for node in graph.graph.nodes)
    return graph.forward if any(map(on_tarry, values)) else original(backend, graph, inputs)


def _refuse_to_nest(*_: object) -> NoReturn:
    raise NotImplementedError("tarry has no nested tensors; give nn.TransformerEncoder enable_nested_tensor=False")


def install() -> None:
    wrap(torch._tensor_str, "_tensor_str", _format)
    wrap(torch.UntypedStorage, "_write_file", _write_file)
    wrap(torch.UntypedStorage, "_set_from_file", _read_file)
    wrap(torch.UntypedStorage, "_share_fd_cpu_", _share)
    wrap(torch.UntypedStorage, "_share_filename_cpu_", _share)
    wrap(torch._TorchCompileInductorWrapper, "__call__", _compile)
    # This answer keeps nn.TransformerEncoder on padded tensors.
    _library.impl("_nested_tensor_from_mask_left_aligned", lambda *_: False)
    _library.impl("_nested_tensor_from_mask", _refuse_to_nest)
    _library.impl("record_stream", lambda *_: None)
