"""Files of `torch.save`, TorchScript and `torch.export`: "cuda:N" in one is tarry's device.

A program that speaks of "cuda" writes the files that it would write there, which load without tarry.
"""

from __future__ import annotations

import io
import os
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tarry._as_cuda import devices, static_types
from tarry._core import stand_in
from tarry._core.patching import hide_from_dynamo, wrap
from tarry._integrations import checkpoints

# Between PyTorch's entries for the CPU (10) and for CUDA (20).
_PRIORITY = 19

# How the device is written in the records of a model's archive, by their suffix: for tarry, and for CUDA.
_SPELLINGS = {
    ".pkl": (b"X\x07\0\0\0tarry:0", b"X\x06\0\0\0cuda:0"),
    ".py": (b'torch.device("tarry:0")', b'torch.device("cuda:0" )'),  # The space keeps source ranges right.
    ".json": (b'{"type": "tarry", "index"', b'{"type": "cuda", "index"'),
}

_reduce_device = torch.device.__reduce__


def _speaks_of_cuda() -> bool:
    return bool(stand_in.counts()[stand_in.DEVICE])


def _location_of(storage: Any) -> str | None:
    return "cuda:0" if devices.is_tarry(storage.device) and _speaks_of_cuda() else None


def _pickle_device(device: torch.device) -> Any:
    """Pickles that stay within the job, such as copies and messages, keep tarry's device."""
    is_for_file = sys._getframe(1).f_globals is vars(torch.serialization)
    return _reduce_device(
        torch.device("cuda:0") if is_for_file and devices.is_tarry(device) and _speaks_of_cuda() else device
    )


def _respelled(archive: bytes) -> bytes:
    """PyTorch's writers of archives have no hook, so the device is renamed afterwards."""
    if not _speaks_of_cuda():
        return archive
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(output, "w") as target:
        for record in source.infolist():
            content = source.read(record)
            if "/extra/" not in record.filename and (spellings := _SPELLINGS.get(Path(record.filename).suffix)):
                content = content.replace(*spellings)
            target.writestr(record, content)
    return output.getvalue()


def _save_script(original: Callable[..., None], script: Any, filename: str, *args: Any, **kwargs: Any) -> None:
    original(script, filename, *args, **kwargs)
    if _speaks_of_cuda() and (path := Path(filename)).is_file():
        path.write_bytes(_respelled(path.read_bytes()))


def _save_exported(original: Callable[..., None], ep: Any, f: Any, **kwargs: Any) -> None:
    original(ep, archive := io.BytesIO(), **kwargs)
    write = Path(f).write_bytes if isinstance(f, str | os.PathLike) else f.write
    write(_respelled(archive.getvalue()))


def _restore(storage: Any, location: str) -> Any:
    if not location.startswith(("cuda", "tarry")):
        return None
    device = torch.device(devices.translate(location))
    return checkpoints.stage_storage(storage) if devices.is_tarry(device) else None


def _check_script_location(original: Callable[..., Any], map_location: Any = None) -> Any:
    return original(devices.translate(map_location))


def install() -> None:
    wrap(torch.jit._serialization, "validate_map_location", _check_script_location)
    for kind in (torch._C.ScriptModule, torch._C.ScriptFunction):
        wrap(kind, "save", _save_script)
        wrap(kind, "save_to_buffer", lambda original, *args, **kwargs: _respelled(original(*args, **kwargs)))
    wrap(torch.export, "save", _save_exported)
    hide_from_dynamo(_pickle_device)
    static_types.set_attribute(torch.device, "__reduce__", _pickle_device)
    torch.serialization.register_package(_PRIORITY, _location_of, _restore)
