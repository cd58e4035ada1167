"""sentence-transformers: its choice of device, and the generator that its cached losses replay."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tarry._core.import_hook import after_import
from tarry._core.patching import adapt, on_tarry
from tarry._integrations import device_module


@after_import("sentence_transformers.util.environment")
def _choose_device(module: Any) -> None:
    adapt(module, "get_device_name", lambda _: "tarry:0")


def _start_pool(original: Callable[..., Any], self: Any, target_devices: list[str] | None = None) -> Any:
    """One worker uses all of tarry's devices. The original would start four on the CPU."""
    return original(self, ["tarry:0"] if target_devices is None else target_devices)


@after_import("sentence_transformers.base.model")
def _choose_pool_device(module: Any) -> None:
    adapt(module.BaseModel, "start_multi_process_pool", _start_pool)


# A cached loss runs each forward pass twice, with the same dropout. Its `RandContext` takes any device for CUDA.


def _remember_generator(original: Callable[..., None], self: Any, *tensors: Any) -> None:
    original(self, *(tensor for tensor in tensors if not on_tarry(tensor)))
    self._tarry_state = device_module.get_rng_state()


def _replay(original: Callable[..., None], self: Any) -> None:
    original(self)
    self._tarry_state_outside = device_module.get_rng_state()
    device_module.set_rng_state(self._tarry_state)


def _end_replay(original: Callable[..., None], self: Any, *exception: Any) -> None:
    device_module.set_rng_state(self._tarry_state_outside)
    original(self, *exception)


@after_import("sentence_transformers.base.losses.gradcache")
def _replay_dropout(module: Any) -> None:
    adapt(module.RandContext, "__init__", _remember_generator)
    adapt(module.RandContext, "__enter__", _replay)
    adapt(module.RandContext, "__exit__", _end_replay)
