"""The two sets of workloads, whose names differ."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

import models
import torch
import workloads
from models import Size

SETS = {"workloads": list(workloads.WORKLOADS), "models": list(models.WORKLOADS)}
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


def build(name: str, device: str, size: Size = Size.SMALL, inference: bool = False) -> workloads.Workload:
    """The same name gives the same weights and batches on every device."""
    torch.manual_seed(0)
    if name in models.WORKLOADS:
        work = models.WORKLOADS[name](device, size)
    else:
        work = workloads.WORKLOADS[name](device, size == Size.LARGE)
    if inference and work.model is not None and name != "gp_fit":  # A Gaussian process has no loss in evaluation mode.
        work.model.eval()
        work.make_optimizer = work.optimizer = None
    return work
