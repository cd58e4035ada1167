"""The entry point that `import torch` calls. It stands outside the package, since importing that registers it."""

from __future__ import annotations

import importlib
import os

_VARIABLES = ("GPU_NUM_DEVICES", "CPU_NUM_DEVICES", "TARRY_MESH", "TARRY_NUM_PROCESSES", "TARRY_PROCESS_INDEX")


def load() -> None:
    """Imports tarry only if the environment asks for it, since that makes it the program's `torch.accelerator`."""
    if any(os.environ.get(name) for name in _VARIABLES):
        importlib.import_module("tarry")
