"""Steers transformers from CUDA kernels of other packages, where tarry stands in for CUDA, to portable code.

Those kernels need a real GPU and the addresses of tensors. tarry fuses the portable code itself.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tarry._core import stand_in
from tarry._core.import_hook import after_import
from tarry._core.patching import adapt

_PROBES = (
    "is_causal_conv1d_available",
    "is_flash_attn_2_available",
    "is_flash_attn_3_available",
    "is_flash_attn_4_available",
    "is_flash_linear_attention_available",
    "is_mamba_2_ssm_available",
    "is_mamba_ssm_available",
)


def _probe(original: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
    return not stand_in.is_on and original(*args, **kwargs)


@after_import("transformers.utils.import_utils")
def _deny_packages(module: Any) -> None:
    for name in _PROBES:
        if hasattr(module, name):
            adapt(module, name, _probe)


def _load_hub_kernel(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return None if stand_in.is_on else original(*args, **kwargs)


@after_import("transformers.integrations.hub_kernels")
def _deny_hub_kernels(module: Any) -> None:
    adapt(module, "lazy_load_kernel", _load_hub_kernel)
    if stand_in.is_on and (devices := getattr(module, "_PACKAGE_SUPPORTED_DEVICES", None)):
        devices.update(dict.fromkeys(devices, ()))


# --- A request for FlashAttention. ---


def _choose_attention(
    original: Callable[..., Any], self: Any, attn_implementation: str | None, *args: Any, **kwargs: Any
) -> Any:
    if stand_in.is_on and "flash" in (attn_implementation or ""):
        stand_in.translated[f'attn_implementation="{attn_implementation}"'] += 1
        caps_scores = getattr(self.config.get_text_config(), "attn_logit_softcapping", None) is not None
        attn_implementation = "sdpa" if self._supports_sdpa and not caps_scores else "eager"
        _keep_packed_sequences_apart()
    return original(self, attn_implementation, *args, **kwargs)


@after_import("transformers.modeling_utils")
def _replace_flash_attention(module: Any) -> None:
    adapt(module.PreTrainedModel, "_check_and_adjust_attn_implementation", _choose_attention)


@functools.cache
def _keep_packed_sequences_apart() -> None:
    """FlashAttention always does that for sequences that are packed into one row, but "sdpa" only for some models."""
    functions = sys.modules["transformers.modeling_utils"].ALL_ATTENTION_FUNCTIONS
    functions.register("sdpa", functools.partial(_attend_within_sequences, functions["sdpa"]))


def _attend_within_sequences(
    attend: Callable[..., Any], module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
) -> Any:
    mask, *others = args or (kwargs.pop("attention_mask"),)
    length = query.shape[2]
    if len(query) == 1 and key.shape[2] == length > 1 and (sequences := _sequence_numbers(length, kwargs)) is not None:
        allowed = sequences[:, None] == sequences
        if mask is None:
            is_causal = getattr(module, "is_causal", True) if kwargs.get("is_causal") is None else kwargs["is_causal"]
            mask = (allowed.tril() if is_causal else allowed)[None, None]
        else:
            mask = mask.masked_fill(~allowed, False if mask.dtype == torch.bool else torch.finfo(mask.dtype).min)
    return attend(module, query, key, value, mask, *others, **kwargs)


def _sequence_numbers(length: int, options: dict[str, Any]) -> Tensor | None:
    """For each token of a row, the sequence that it belongs to. None if the row is one sequence."""
    if (starts := options.get("cu_seq_lens_q")) is not None:
        return (torch.arange(length, device=starts.device)[:, None] >= starts).sum(1)
    positions = options.get("position_ids")
    if positions is None or positions.shape != (1, length):
        return None
    return _split_at_restarts(positions, None if positions.is_inference() else positions._version)


def _split_at_restarts(positions: Tensor, version: int | None) -> Tensor | None:
    """All layers get the same positions, so the answer is kept on them, and the device is read once."""
    known = vars(positions).get("_tarry_sequences")
    if version is None or known is None or known[0] != version:
        numbers = (positions[0] == positions.min()).cumsum(0)
        known = vars(positions)["_tarry_sequences"] = version, numbers if numbers[-1] > 1 else None
    return known[1]
