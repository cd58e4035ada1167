"""Reading environment variables, and the names of those that scripts read."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

# Each is a constant of `torch_xla.core.xla_env_vars` whose value is its own name.
NAMES = ("GPU_NUM_DEVICES", "CPU_NUM_DEVICES", "PJRT_DEVICE", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


def check_env_flag(name: str, default: str = "") -> bool:
    return os.environ.get(name, default).lower() in ("1", "on", "true", "y", "yes")


def getenv_as(name: str, type: Callable[[str], Any], defval: Any = None) -> Any:
    if name not in os.environ:
        return defval
    return check_env_flag(name) if type is bool else type(os.environ[name])
