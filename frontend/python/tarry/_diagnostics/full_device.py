"""Says what fills the devices when an upload finds no room, and how many devices would do."""

from __future__ import annotations

import collections
import ctypes
import gc
import math
import re
import sys
from collections.abc import Iterator
from types import FrameType

import torch
from torch import Tensor, nn

from tarry._core import native
from tarry._core.patching import on_tarry
from tarry._diagnostics import roles
from tarry._diagnostics.text import in_bytes
from tarry._integrations import hardware

# As `Engine::UploadArray` writes it.
_UPLOAD = re.compile(r", for an upload of (\d+) bytes")
_MOST_ITEMS = 4
_WEIGHTS, _GRADIENTS, _STATE, _OTHERS = "weights", "gradients", "optimizer state", "other tensors that are alive"


def _tensors_by_kind() -> Iterator[tuple[str, Tensor | None]]:
    """A tensor's first kind is the right one. There is no registry of tensors, so this searches the heap."""
    objects = [x for x in gc.get_objects() if issubclass(type(x), Tensor | nn.Module | torch.optim.Optimizer)]
    parameters = [x for x in objects if isinstance(x, nn.Parameter)]
    yield from ((_WEIGHTS, parameter) for parameter in parameters)
    yield from ((_GRADIENTS, parameter.grad) for parameter in parameters if roles.is_plain(parameter))
    for found in objects:
        if isinstance(found, nn.Module):
            yield from ((_WEIGHTS, buffer) for buffer in vars(found).get("_buffers", {}).values())
        elif isinstance(found, torch.optim.Optimizer):
            tables = [table for table in vars(found).get("state", {}).values() if isinstance(table, dict)]
            yield from ((_STATE, value) for table in tables for value in table.values())
    yield from ((_OTHERS, tensor) for tensor in objects if isinstance(tensor, Tensor))


def _bytes_still_to_move() -> int:
    """Of the outermost module whose `to` is under way, if there is one."""
    module: nn.Module | None = None
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "_apply" and isinstance(frame.f_locals.get("self"), nn.Module):
            module = frame.f_locals["self"]
        frame = frame.f_back
    return sum(x.nbytes for x in (*module.parameters(), *module.buffers()) if not on_tarry(x)) if module else 0


def _has_value(tensor: Tensor) -> bool:
    """The tensor that is being uploaded has none yet, and a tensor that has not been computed takes no memory."""
    return bool(native.core.tarry_storage_is_stored(ctypes.c_void_p(torch.ops.tarry.storage_handle(tensor))))


def _describe(upload_bytes: int) -> str:
    limit, devices = hardware.Properties().total_memory, len(native.devices())
    kinds: collections.Counter[str] = collections.Counter()
    items: collections.Counter[tuple[str, str, int]] = collections.Counter()
    seen: set[int] = set()
    for kind, tensor in _tensors_by_kind():
        if tensor is None or not roles.is_plain(tensor):
            continue
        storage = tensor.untyped_storage()
        if storage._cdata not in seen and _has_value(tensor):
            seen.add(storage._cdata)
            kinds[kind] += storage.nbytes()
            items[kind, f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}", storage.nbytes()] += 1

    lines = ["The tensors on the device, in all:"] if kinds else []
    lines += [f"  {in_bytes(size):>10}  {kind}" for kind, size in kinds.items()]
    largest = sorted(items.items(), key=lambda item: -item[0][2] * item[1])[:_MOST_ITEMS]
    lines += ["The largest of them:"] if largest else []
    for (kind, shape, size), count in largest:
        lines.append(f"  {in_bytes(size * count):>10}  {kind}: {f'{count} of ' if count > 1 else ''}{shape}")
    to_come = max(_bytes_still_to_move(), upload_bytes)
    where = f" at {line}" if (line := native.source_line()) else ""
    lines.append(f"{in_bytes(to_come)} more is to be uploaded{where}, and each device has {in_bytes(limit)}.")
    needed = max(math.ceil((kinds.total() + to_come) / limit), devices + 1)
    lines.append(
        f"At least {needed} devices would hold it all. Computing needs more: tarry.plan() says how many would do."
    )
    return "\n".join(lines)


def explain(message: str) -> str:
    if not (upload := _UPLOAD.search(message)):
        return message
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return f"{message}\n{_describe(int(upload[1]))}"


def install() -> None:
    native.explain_out_of_memory.append(explain)
