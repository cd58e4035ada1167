"""Adds tarry's generator to the checkpoints of a library that saves only the generators of the devices it knows."""

from __future__ import annotations

from pathlib import Path

import torch

from tarry._integrations import device_module


def _path(directory: str | Path, rank: int) -> Path:
    return Path(directory) / f"tarry_generator_{rank}.pt"


def save(directory: str | Path, rank: int) -> None:
    torch.save(device_module.get_rng_state(), _path(directory, rank))


def load(directory: str | Path, rank: int) -> None:
    """Does nothing for a checkpoint that was made on another device."""
    if (path := _path(directory, rank)).exists():
        device_module.set_rng_state(torch.load(path, map_location="cpu", weights_only=True))
