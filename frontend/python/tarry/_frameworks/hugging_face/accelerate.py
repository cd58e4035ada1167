"""Hugging Face's Accelerate: its choice of device, its ranks, its device maps, and its search for a batch size."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from tarry._core import native, stand_in
from tarry._core.import_hook import after_import
from tarry._core.patching import adapt
from tarry._distributed import mesh
from tarry._frameworks.hugging_face import _generator_files
from tarry._integrations import device_module

# --- The device, and ranks. Among ranks Accelerate treats tarry as it does several GPUs. ---


def _default_device(original: Callable[..., Any], self: Any) -> torch.device:
    return torch.device("tarry")


def _prepare_backend(
    original: Callable[..., Any], self: Any, cpu: bool = False, sagemaker_dp: bool = False, backend: str | None = None
) -> Any:
    if cpu or sagemaker_dp or int(os.environ.get("LOCAL_RANK", -1)) == -1:
        return original(self, cpu, sagemaker_dp, backend)
    return backend or "tarry", sys.modules["accelerate.state"].DistributedType.MULTI_GPU


def _set_device(original: Callable[..., None], self: Any) -> None:
    if self.device is None and self.distributed_type == "MULTI_GPU":
        self.device = torch.device("tarry", 0)
    original(self)


@after_import("accelerate.state")
def _choose_device(module: Any) -> None:
    adapt(module.PartialState, "default_device", _default_device)
    adapt(module.PartialState, "_prepare_backend", _prepare_backend)
    adapt(module.PartialState, "set_device", _set_device)


@after_import("accelerate.utils.environment")
def _launch_ranks_from_notebooks(module: Any) -> None:
    adapt(module, "get_current_device_type", lambda _: ("tarry", "MULTI_GPU"))


@after_import("accelerate.utils.constants")
def _honour_gpu_ids(module: Any) -> None:
    """`accelerate launch --gpu_ids` sets the variable that this table names. Releases without it set CUDA's."""
    getattr(module, "DEVICE_VISIBLE_DEVICES_ENV_VARS", {})["tarry"] = "CUDA_VISIBLE_DEVICES"


# --- Checkpoints. From release 1.16 on, Accelerate saves the generator of any accelerator. ---


def _save_state(original: Callable[..., Any], output_dir: str, *args: Any, **kwargs: Any) -> Any:
    result = original(output_dir, *args, **kwargs)
    _generator_files.save(output_dir, _rank())
    return result


def _load_state(original: Callable[..., Any], input_dir: str, *args: Any, **kwargs: Any) -> Any:
    result = original(input_dir, *args, **kwargs)
    _generator_files.load(input_dir, _rank())
    return result


def _rank() -> int:
    return int(sys.modules["accelerate.state"].PartialState().process_index)


@after_import("accelerate.checkpointing")
def _keep_generator(module: Any) -> None:
    if not hasattr(module, "get_torch_accelerator_backend"):
        adapt(module, "save_accelerator_state", _save_state)
        adapt(module, "load_accelerator_state", _load_state)


# --- Device maps. ---


def _max_memory(original: Callable[..., Any], max_memory: dict[Any, Any] | None = None) -> Any:
    """The original asks how much one physical device has free, but a model may be split over them all."""
    found = original(max_memory)
    splits = not mesh.per_rank and os.environ.get("TARRY_SHARDING") != "never"
    is_tarry = stand_in.is_on or hasattr(sys.modules["accelerate.utils.modeling"], "get_torch_accelerator_backend")
    if max_memory is None and splits and is_tarry and 0 in found:
        found[0] *= len(native.devices())
    return found


@after_import("accelerate.utils.modeling")
def _count_all_devices(module: Any) -> None:
    adapt(module, "get_max_memory", _max_memory)


# --- The search for a batch size. ---


def _is_lack_of_memory(original: Callable[..., bool], exception: Exception) -> bool:
    return isinstance(exception, torch.OutOfMemoryError) or original(exception)


def _find_batch_size(
    original: Callable[..., Any], function: Callable[..., Any] | None = None, *args: Any, **kwargs: Any
) -> Any:
    """An attempt waits for its work. Otherwise it could pass, and its lack of memory be raised after the search."""
    if function is None:
        return original(function, *args, **kwargs)

    @functools.wraps(function)
    def attempt(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        device_module.synchronize()
        return result

    return original(attempt, *args, **kwargs)


@after_import("accelerate.utils.memory")
def _recover_from_lack_of_memory(module: Any) -> None:
    adapt(module, "should_reduce_batch_size", _is_lack_of_memory)
    adapt(module, "find_executable_batch_size", _find_batch_size)
