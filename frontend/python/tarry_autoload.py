"""The entry point that `import torch` calls. It stands outside the package, since importing that registers it."""

from __future__ import annotations

import importlib

import tarry_common


def load() -> None:
    """Imports tarry only if the environment asks for it, since that makes it the program's `torch.accelerator`."""
    if tarry_common.is_asked_for():
        importlib.import_module("tarry")
