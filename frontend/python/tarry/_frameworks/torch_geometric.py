"""PyTorch Geometric, which asks only CUDA for a device, and takes a tensor that is not CUDA's to be on the CPU."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch

from tarry._core.import_hook import after_import
from tarry._core.patching import adapt, on_tarry
from tarry._integrations import device_module


def _choose_device(original: Callable[[Any], torch.device], device: Any) -> torch.device:
    return original("tarry:0" if device == "auto" else device)


def _prefetch_to_tarry(original: Callable[..., None], self: Any, device: Any = None) -> None:
    """Otherwise the loader leaves its batches on the CPU, even if it was given the device."""
    original(self, "tarry:0" if device is None else device)
    if self.device.type == "tarry":
        self.is_gpu, self.module = True, device_module


def _collate(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The vectors that say which graph a node is in go where the graphs are."""
    batch, *rest = original(*args, **kwargs)
    if any(on_tarry(value) for store in batch.stores for value in store.values()):
        added = [
            "batch",
            "ptr",
            *(f"{name}_{it}" for name in kwargs.get("follow_batch") or () for it in ("batch", "ptr")),
        ]
        batch.apply(lambda vector: vector.to("tarry"), *added)
    return batch, *rest


def _synchronize_first(original: Callable[..., Any], *args: Any) -> Any:
    device_module.synchronize()
    return original(*args)


@after_import("torch_geometric.device")
def _adapt_device(module: Any) -> None:
    adapt(module, "device", _choose_device)


@after_import("torch_geometric.loader.prefetch")
def _adapt_prefetching(module: Any) -> None:
    adapt(module.DeviceHelper, "__init__", _prefetch_to_tarry)


@after_import("torch_geometric.data.collate")
def _adapt_batching(module: Any) -> None:
    adapt(module, "collate", _collate)


@after_import("torch_geometric.profile.profile")
def _adapt_timer(module: Any) -> None:
    for name in ("__enter__", "__exit__"):
        adapt(module.timeit, name, _synchronize_first)


@after_import("torch_geometric.utils._scatter")
def _hide_advice_for_cuda(_: object) -> None:
    """tarry fuses these reductions, whereas the ops of `torch-scatter` would fall back."""
    warnings.filterwarnings("ignore", ".* can be accelerated via the 'torch-scatter' package", UserWarning)
