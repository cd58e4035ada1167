"""The two sets of workloads: the reference ones, and models of libraries. No name is in both."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

import torch

from workloads import models, reference
from workloads.base import Size, Workload, keep_pages

__all__ = ["Size", "Workload", "keep_pages", "models", "reference"]

SETS = {"workloads": list(reference.WORKLOADS), "models": list(models.WORKLOADS)}
NAMES = [name for names in SETS.values() for name in names]
ONLY_INFERENCE = ("kernel_product", "embed_sentences", "generate", "resnet50_serve")
# Nobody runs these under autocast.
FULL_PRECISION = ("kernel_product", "gp_fit")


def add_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--set", choices=SETS, default="workloads", help="the workloads to take if none is named")


def check_names(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        if name not in NAMES:
            parser.error(f"there is no workload {name}, only {', '.join(NAMES)}")


def build(name: str, device: str, size: Size = Size.SMALL, inference: bool = False) -> Workload:
    """The same name gives the same weights and batches on every device."""
    torch.manual_seed(0)
    if name in models.WORKLOADS:
        work = models.WORKLOADS[name](device, size)
    else:
        work = reference.WORKLOADS[name](device, size == Size.LARGE)
    if inference and work.model is not None and name != "gp_fit":  # A Gaussian process has no loss in evaluation mode.
        work.model.eval()
        work.make_optimizer = work.optimizer = None
    return work
