"""safetensors, whose reader accepts only a fixed list of devices. Tensors are read on the CPU, and then uploaded."""

from __future__ import annotations

from typing import Any

import torch

from tarry._core.import_hook import after_import
from tarry._core.patching import means_tarry, replace
from tarry._integrations import checkpoints


class _Uploader:
    """A file or a slice that is open on the CPU, and gives its tensors on tarry."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def __enter__(self) -> _Uploader:
        self._source.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._source.__exit__(*exception)

    def __getitem__(self, index: Any) -> Any:
        return self._source[index].to("tarry")

    def get_slice(self, name: str) -> _Uploader:
        return _Uploader(self._source.get_slice(name))

    def get_tensor(self, name: str) -> Any:
        return checkpoints.stage(self._source.get_tensor(name))

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self._source.offset_keys()}


@after_import("safetensors")
def _accept_device(module: Any) -> None:
    original = module.safe_open

    class Opener(type):
        """`safe_open` is a class that cannot be subclassed, and programs name it in annotations and `isinstance`."""

        def __call__(cls, filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
            if means_tarry(device) and framework in ("pt", "torch", "pytorch"):
                return _Uploader(original(filename, framework, "cpu", **options))
            return original(filename, framework, device, **options)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original | _Uploader)

    replace(module, "safe_open", Opener("safe_open", (), {"__doc__": original.__doc__, "__module__": "safetensors"}))
