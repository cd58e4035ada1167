"""The sets of workloads: the reference ones, models of libraries, and other programs. No name is in two of them."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

import torch

from workloads import models, programs, reference
from workloads.base import Size, Workload, keep_pages

__all__ = ["Size", "Workload", "keep_pages", "models", "programs", "reference"]

SETS = {"workloads": list(reference.WORKLOADS), "models": list(models.WORKLOADS), "programs": list(programs.WORKLOADS)}
SET_OF = {name: title for title, names in SETS.items() for name in names}
# Those that the simulator counts, and the kit runs on a GPU.
NAMES = [*reference.WORKLOADS, *models.WORKLOADS]
ONLY_INFERENCE = (
    "kernel_product", "embed_sentences", "generate", "resnet50_serve", "policy_rollout", "beam_search",
    "generate_bfloat16", "generate_static", "bayesian_optimization",
)  # fmt: skip
# Nobody runs these under autocast.
FULL_PRECISION = ("kernel_product", "gp_fit")


def add_flag(parser: argparse.ArgumentParser, default: str = "models") -> None:
    parser.add_argument("--set", choices=SETS, default=default, help="the workloads to take if none is named")


def check_names(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        if name not in SET_OF:
            parser.error(f"there is no workload {name}, only {', '.join(SET_OF)}")


def build(name: str, device: str, size: Size = Size.SMALL, inference: bool = False) -> Workload:
    """The same name gives the same weights and batches on every device."""
    torch.manual_seed(0)
    if name in reference.WORKLOADS:
        work = reference.WORKLOADS[name](device, size == Size.LARGE)
    else:
        work = (models.WORKLOADS | programs.WORKLOADS)[name](device, size)
    if inference and work.model is not None and name != "gp_fit":  # A Gaussian process has no loss in evaluation mode.
        work.model.eval()
        work.make_optimizer = work.optimizer = None
    return work
