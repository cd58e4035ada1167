"""Hugging Face's transformers: the Trainer, pipelines, loading and generation. Each keeps a list of devices."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

import torch

from tarry._core import stand_in
from tarry._core.import_hook import after_import
from tarry._core.patching import adapt, means_tarry
from tarry._frameworks.hugging_face import _generator_files
from tarry._integrations import device_module

# --- The Trainer. ---


def _set_up_devices(original: Callable[..., Any], self: Any) -> Any:
    """Follows Accelerate's choice, which the original does only among ranks."""
    device = original(self)
    if self.distributed_state is None or not means_tarry(self.distributed_state.device):
        return device
    self._n_gpu = 1
    return torch.device("tarry", 0)


@after_import("transformers.training_args")
def _choose_training_device(module: Any) -> None:
    adapt(module.TrainingArguments, "_setup_devices", _set_up_devices)


@after_import("transformers.utils.import_utils")
def _offer_precisions(module: Any) -> None:
    """TF32 is a permission, so hardware without it still does as it is asked."""
    for name in ("is_torch_bf16_gpu_available", "is_torch_tf32_available"):
        adapt(module, name, lambda _: True)


def _save_generators(original: Callable[..., None], self: Any, output_dir: str) -> None:
    original(self, output_dir)
    if means_tarry(self.args.device):
        _generator_files.save(output_dir, self.args.process_index)


def _load_generators(original: Callable[..., None], self: Any, checkpoint: str | None) -> None:
    original(self, checkpoint)
    if checkpoint is not None:
        _generator_files.load(checkpoint, self.args.process_index)


@after_import("transformers.trainer")
def _resume_exactly(module: Any) -> None:
    adapt(module.Trainer, "_save_rng_state", _save_generators)
    adapt(module.Trainer, "_load_rng_state", _load_generators)


# --- The Trainer's memory metrics. Where tarry stands in for CUDA, the tracker finds them itself. ---


def _derive_stage(original: Callable[..., str], self: Any) -> Any:
    """The original takes the stage from the frame two above it, which is now a wrapper's."""
    names = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
    return next((self.stages[name] for name in names if name in self.stages), None) or original(self)


def _start_tracking(original: Callable[..., None], self: Any) -> None:
    was_idle = not self.skip_memory_metrics and self.cur_stage is None
    original(self)
    if was_idle and not stand_in.is_on:
        self.torch = None  # Keeps the tracker from other devices.
        device_module.reset_peak_memory_stats()
        self._tarry_bytes_at_start = device_module.memory_allocated()


def _stop_tracking(original: Callable[..., None], self: Any, stage: str) -> None:
    ends_stage = self.cur_stage == stage
    original(self, stage)
    if ends_stage and not stand_in.is_on:
        begin, end = self._tarry_bytes_at_start, device_module.memory_allocated()
        peaked = max(0, device_module.max_memory_allocated() - end)
        vars(self).setdefault("gpu", {})[stage] = {"begin": begin, "end": end, "alloc": end - begin, "peaked": peaked}


def _report_memory(original: Callable[..., None], self: Any, stage: str, metrics: dict[str, Any]) -> None:
    if self.skip_memory_metrics or stand_in.is_on:
        return original(self, stage, metrics)
    self.torch = torch  # The tracker reports a device's figures only if this is set.
    try:
        return original(self, stage, metrics)
    finally:
        self.torch = None


@after_import("transformers.trainer_utils")
def _track_memory(module: Any) -> None:
    tracker = module.TrainerMemoryTracker
    adapt(tracker, "derive_stage", _derive_stage)
    adapt(tracker, "start", _start_tracking)
    adapt(tracker, "stop", _stop_tracking)
    adapt(tracker, "update_metrics", _report_memory)


# --- Inference. ---


def _make_pipeline(original: Callable[..., None], self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    """No device means the first accelerator, and so does an index. A model with a device map stays where it is."""
    device, is_mapped = kwargs.get("device"), getattr(model, "hf_device_map", None) is not None
    if is_mapped and device is None:
        device = next(iter(model.hf_device_map.values()))
    if device is not None and not means_tarry(device) and not (isinstance(device, int) and device >= 0):
        return original(self, model, *args, **kwargs)
    if not is_mapped:
        kwargs["device"] = torch.device("tarry", 0)
        model.to("tarry")  # Among ranks the original takes the model's device instead.
    original(self, model, *args, **kwargs)
    self.device = torch.device("tarry", 0)


@after_import("transformers.pipelines.base")
def _choose_pipeline_device(module: Any) -> None:
    adapt(module.Pipeline, "__init__", _make_pipeline)


def _load_pipeline(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Some releases forget a device map of one device, and then move the model to the first accelerator."""
    if kwargs.get("device") is None and str(kwargs.get("device_map")) == "cpu":
        kwargs |= {"device": "cpu", "device_map": None}
    return original(*args, **kwargs)


@after_import("transformers.pipelines")
def _stay_on_cpu_if_asked(module: Any) -> None:
    adapt(module, "pipeline", _load_pipeline)


def _warm_up_allocator(
    original: Callable[..., None], model: Any, expanded_device_map: dict[str, Any], *args: Any, **kwargs: Any
) -> None:
    """tarry allocates nothing for an empty tensor, and the original assumes that a GPU has over a gigabyte."""
    others = {name: device for name, device in expanded_device_map.items() if not means_tarry(device)}
    original(model, others, *args, **kwargs)


@after_import("transformers.modeling_utils")
def _load_models(module: Any) -> None:
    adapt(module, "caching_allocator_warmup", _warm_up_allocator)


def _should_compile(original: Callable[..., bool], self: Any, *args: Any, **kwargs: Any) -> bool:
    """`generate` would trace the model with `torch.compile` for a static cache, which gains nothing on tarry."""
    return not means_tarry(self.device) and original(self, *args, **kwargs)


@after_import("transformers.generation.utils")
def _generate_without_tracing(module: Any) -> None:
    adapt(module.GenerationMixin, "_valid_auto_compile_criteria", _should_compile)
