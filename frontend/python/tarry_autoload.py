"""The entry point that `import torch` calls. It stands outside the package, since importing that registers it."""

from __future__ import annotations

import importlib
import os

# `tarry run` sets TARRY_RUN.
_VARIABLES = (
    "GPU_NUM_DEVICES",
    "CPU_NUM_DEVICES",
    "TARRY_MESH",
    "TARRY_NUM_PROCESSES",
    "TARRY_PROCESS_INDEX",
    "TARRY_RUN",
)
_ANSWERS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


def _as_cuda() -> bool | None:
    """What TARRY_AS_CUDA says, or None if it is unset."""
    value = os.environ.get("TARRY_AS_CUDA", "")
    word = value.strip().lower()
    if word and word not in _ANSWERS:
        raise ValueError(f"TARRY_AS_CUDA must be 1 or 0, not {value!r}")
    return _ANSWERS.get(word)


def is_asked_for() -> bool:
    """Whether the environment makes `import torch` load tarry."""
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        return False
    return bool(_as_cuda()) or any(os.environ.get(name) for name in _VARIABLES)


def stands_in_for_cuda() -> bool:
    """Whether the environment makes "cuda" mean tarry. It does not matter which import comes first."""
    choice = _as_cuda()
    return is_asked_for() if choice is None else choice


def load() -> None:
    """Imports tarry only if the environment asks for it, since that makes it the program's `torch.accelerator`."""
    if is_asked_for():
        importlib.import_module("tarry")
