"""Hugging Face's diffusers. It follows `torch.accelerator`, so only its requests for CUDA kernels need a patch.

Where tarry stands in for CUDA, attention by xFormers, FlashAttention and the like is PyTorch's own, which tarry fuses.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from tarry._core import stand_in
from tarry._core.import_hook import after_import
from tarry._core.patching import adapt


def _portable(backend: Any) -> Any:
    """Passes an unknown name on, for diffusers to refuse."""
    names = {name.value for name in importlib.import_module("diffusers.models.attention_dispatch").AttentionBackendName}
    name = str(getattr(backend, "value", backend)).lower()
    if not stand_in.is_on or name not in names - {"native", "flex"}:
        return backend
    stand_in.translated[f'diffusers\' attention backend "{name}"'] += 1
    return "native"


def _set_backend(original: Callable[..., None], self: Any, backend: str) -> None:
    original(self, _portable(backend))


def _use_backend(original: Callable[..., Any], backend: Any = "native") -> Any:
    return original(_portable(backend))


def _enable_xformers(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if stand_in.is_on:
        stand_in.translated["enable_xformers_memory_efficient_attention"] += 1
    else:
        original(*args, **kwargs)


def _ignore_xformers(owner: Any) -> None:
    if hasattr(owner, "enable_xformers_memory_efficient_attention"):  # It is deprecated.
        adapt(owner, "enable_xformers_memory_efficient_attention", _enable_xformers)


@after_import("diffusers.models.attention_dispatch")
def _patch_context(module: Any) -> None:
    adapt(module, "attention_backend", _use_backend)


@after_import("diffusers.models.modeling_utils")
def _patch_models(module: Any) -> None:
    adapt(module.ModelMixin, "set_attention_backend", _set_backend)
    _ignore_xformers(module.ModelMixin)


@after_import("diffusers.pipelines.pipeline_utils")
def _patch_pipelines(module: Any) -> None:
    _ignore_xformers(module.DiffusionPipeline)
