"""Lets `generate` record its next step while the devices compute the one before.

The library's loop reads after each step whether to stop. Here that flag is read one step late:

    host      record 1 | record 2, read 1 | record 3, read 2 |
    devices            | run 1            | run 2            | run 3

A sequence that ends before its greatest length thus takes one step too many, which leaves no trace in the result. The
program's own callbacks would see that step, so a search that has any keeps to the library's way.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tarry._core import native
from tarry._core.import_hook import after_import
from tarry._core.patching import adapt, means_tarry, on_tarry
from tarry._export.capture import view_of


@dataclasses.dataclass
class _Search:
    """A search that runs ahead, and what its latest step has left unread."""

    steps_left: int
    stops: torch.Tensor | None = None
    tokens: torch.Tensor | None = None

    def advance(self, stops: torch.Tensor) -> bool:
        """Launches this step, and returns whether the one before it has ended the search."""
        previous, self.stops = self.stops, stops
        self.steps_left -= 1
        has_ended = ctypes.c_bool()
        if previous is None:
            native.core.tarry_sync(0)
        else:
            native.core.tarry_read_and_sync(view_of(previous), ctypes.byref(has_ended))
        return has_ended.value


_search: contextvars.ContextVar[_Search | None] = contextvars.ContextVar("search", default=None)


def _is_from_library(callback: Any) -> bool:
    return str(getattr(callback, "__module__", "")).startswith("transformers.")


def _has_callbacks(model: torch.nn.Module, processors: list[Any]) -> bool:
    hooks = [hook for x in model.modules() for hook in (*x._forward_pre_hooks.values(), *x._forward_hooks.values())]
    held = [member for processor in processors for member in vars(processor).values() if callable(member)]
    return bool(held) or not all(map(_is_from_library, (*processors, *hooks)))


@contextlib.contextmanager
def _running_ahead(is_possible: bool, input_ids: torch.Tensor, stopping_criteria: Any) -> Iterator[None]:
    most = stopping_criteria.max_length if is_possible else None
    token = _search.set(None if most is None else _Search(most - input_ids.shape[1]))
    try:
        yield
    finally:
        _search.reset(token)


# --- Greedy search and sampling. The library can undo a step, but does so only for devices that it knows. ---


def _sample(
    original: Callable[..., Any],
    self: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    is_possible = on_tarry(input_ids) and not _has_callbacks(self, [*logits_processor, *stopping_criteria])
    with _running_ahead(is_possible, input_ids, stopping_criteria):
        return original(self, input_ids, logits_processor, stopping_criteria, *args, **kwargs)


def _can_defer(
    original: Callable[..., bool], device: torch.device, cache: Any, cache_is_returned: bool, *args: Any, **kwargs: Any
) -> bool:
    # A static cache is cropped by its length alone, and would show the further step's keys.
    defers = _search.get() and not (cache_is_returned and getattr(cache, "is_compileable", False))
    return original(torch.device("mps") if defers else device, cache, cache_is_returned, *args, **kwargs)


def _check_stop(
    original: Callable[..., bool], self: Any, unfinished_sequences: torch.Tensor, tokens: torch.Tensor, length: int
) -> bool:
    if (search := _search.get()) is None:
        return original(self, unfinished_sequences, tokens, length)
    _stream(self.streamer, search)  # After the launch, this read would wait for it.
    self.stop_reported = search.advance(unfinished_sequences.max() == 0)
    search.tokens = None if self.stop_reported else tokens
    stops = self.stop_reported or search.steps_left <= 0
    if not stops and self.cache is not None:
        self.cache.crop(0)
    return stops


def _stream(streamer: Any, search: _Search) -> None:
    if streamer is not None and search.tokens is not None:
        streamer.put(search.tokens.cpu())


def _finish(original: Callable[..., int], self: Any) -> int:
    if (search := _search.get()) is None:
        return original(self)
    _stream(self.streamer, search)
    self.streamer, self.slots = None, ()  # The original would wait for its own copies, and stream them.
    return original(self)


# --- Beam search. A further step changes no finished beam, since the rows of a batch finish at different steps. ---


def _beam_search(
    original: Callable[..., Any],
    self: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    shows_steps = generation_config.return_dict_in_generate or any(
        getattr(argument, "_is_user_defined", False) for argument in kwargs.values()
    )
    is_possible = (
        on_tarry(input_ids) and not shows_steps and not _has_callbacks(self, [*logits_processor, *stopping_criteria])
    )
    with _running_ahead(is_possible, input_ids, stopping_criteria):
        return original(self, input_ids, logits_processor, stopping_criteria, generation_config, *args, **kwargs)


def _beams_go_on(original: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor | bool:
    goes_on = original(*args, **kwargs)
    if (search := _search.get()) is None:
        return goes_on
    return not search.advance(~goes_on) and search.steps_left > 0


@after_import("transformers.generation.utils")
def _run_ahead(module: Any) -> None:
    if not hasattr(module, "DeferredStopCheck"):  # An older release.
        return
    adapt(module.DeferredStopCheck, "__call__", _check_stop)
    adapt(module.DeferredStopCheck, "finish", _finish)
    adapt(module.DeferredStopCheck, "is_supported", _can_defer)
    adapt(module.GenerationMixin, "_beam_search_has_unfinished_sequences", _beams_go_on)
    adapt(module.GenerationMixin, "_sample", _sample)
    adapt(module.GenerationMixin, "_beam_search", _beam_search)


# --- Special tokens. The library reads them back only to warn of odd ones. ---


def _prepare_special_tokens(
    original: Callable[..., None], self: Any, generation_config: Any, *args: Any, **kwargs: Any
) -> None:
    device = kwargs.get("device")
    if not means_tarry(device):
        return original(self, generation_config, *args, **kwargs)
    original(self, generation_config, *args, **kwargs | {"device": "cpu"})
    for name, tokens in list(vars(generation_config).items()):
        if name.endswith("_token_tensor") and tokens is not None:
            setattr(generation_config, name, tokens.to(device))


@after_import("transformers.generation.utils")
def _check_special_tokens_on_host(module: Any) -> None:
    adapt(module.GenerationMixin, "_prepare_special_tokens", _prepare_special_tokens)


# --- Masks. Each step would read whether its mask hides anything, and so wait for the step before. ---


def _can_ignore_mask(original: Callable[..., bool], padding_mask: Any, *args: Any, **kwargs: Any) -> bool:
    return (padding_mask is None or _search.get() is None) and original(padding_mask, *args, **kwargs)


@after_import("transformers.masking_utils")
def _apply_masks_unread(module: Any) -> None:
    for name in ("_ignore_causal_mask_sdpa", "_ignore_bidirectional_mask_sdpa"):
        if hasattr(module, name):
            adapt(module, name, _can_ignore_mask)
