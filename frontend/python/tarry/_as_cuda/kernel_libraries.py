"""Libraries that bring CUDA kernels of their own, and that now believe that they can run them.

On a GPU, a kernel that is a custom op or takes `data_ptr()` runs on tarry's memory. Where no kernel can, the library's
probe says no, so that the program takes its portable path.
"""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from tarry._core import stand_in
from tarry._core.import_hook import after_import
from tarry._core.patching import adapt, on_tarry
from tarry._integrations import addresses, hardware

# These need a GPU. Programs import them within `try`, or after `find_spec`.
_NEED_A_GPU = ("flash_attn", "flash_attn_interface", "pykeops", "xformers")
# These pass tensors to C++ outside the dispatcher, where a tensor of tarry's has no address.
_NEVER_RUN = ("apex",)

_has_launched_on_gpu = False


def synchronize() -> None:
    """Waits for the kernels that Triton, an extension or the custom op that is running has launched."""
    if _has_launched_on_gpu or (stand_in.is_cuda_real() and hardware.expects_real_gpu()):
        torch._C._cuda_synchronize()


def _enter_gpu(index: int) -> int:
    """Makes tarry's first GPU the real current device, whichever index the program has set."""
    global _has_launched_on_gpu
    _has_launched_on_gpu = True
    torch._C._cuda_setDevice(index)
    return index


def _hide(package: str) -> None:
    """Makes importing an installed package raise `ImportError`, and `find_spec` return None."""
    if package not in sys.modules and importlib.util.find_spec(package):
        sys.modules[package] = None  # type: ignore[assignment]
        stand_in.translated[f"{package} (hidden, since its kernels cannot run)"] += 1


# --- Triton. ---


def _start_triton_driver(original: Callable[..., None], self: Any) -> None:
    original(self)
    self.get_current_device = lambda: _enter_gpu(addresses.lending()[0].index)


def _tune_nothing(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    self.configs = self.configs[:1]


def _serve_triton_without_gpu() -> None:
    """A program's own kernels run in Triton's interpreter. Libraries that ask are told that there is no Triton."""
    after_import("triton.knobs")(lambda module: setattr(module.runtime, "interpret", True))
    after_import("triton.runtime.autotuner")(lambda module: adapt(module.Autotuner, "__init__", _tune_nothing))
    after_import("triton.backends.nvidia.driver")(lambda module: adapt(module.CudaDriver, "is_active", lambda _: False))
    after_import("torch.utils._triton")(lambda module: adapt(module, "has_triton", lambda _, *args, **kwargs: False))


# --- Extensions that `torch.utils.cpp_extension` builds at run time. ---


def _with_lent_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a C++ function ordinary tensors in the memory of tarry's, and moves its results to tarry."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        lent: dict[torch.Tensor, torch.Tensor] = {}

        def lend(value: Any) -> Any:
            if not isinstance(value, torch.Tensor) or not on_tarry(value):
                return value
            lent[shared := addresses.share(value.detach())] = value
            return shared

        args, kwargs = tree_map(lend, (args, kwargs))
        if not lent:
            return function(*args, **kwargs)
        if (device := addresses.lending()[0]).type != "cpu":
            _enter_gpu(device.index)
        with stand_in.real_cuda():
            results = function(*args, **kwargs)
        return tree_map_only(
            torch.Tensor, lambda result: lent[result] if result in lent else result.to("tarry"), results
        )

    return call


def _import_extension(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    module = original(*args, **kwargs)
    if isinstance(module, ModuleType):
        functions = {name: value for name, value in vars(module).items() if isinstance(value, BuiltinFunctionType)}
        vars(module).update({name: _with_lent_tensors(function) for name, function in functions.items()})
    return module


def install() -> None:
    for package in _NEVER_RUN if hardware.expects_real_gpu() else _NEVER_RUN + _NEED_A_GPU:
        _hide(package)
    if hardware.expects_real_gpu():
        after_import("triton.backends.driver")(lambda module: adapt(module.GPUDriver, "__init__", _start_triton_driver))
    else:
        _serve_triton_without_gpu()
    after_import("torch.utils.cpp_extension")(
        lambda module: adapt(module, "_import_module_from_library", _import_extension)
    )
