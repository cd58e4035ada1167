"""Where tarry's files lie. The `tarry` command runs this file too, so it imports nothing of the package."""

from __future__ import annotations

import os
from pathlib import Path

PACKAGE = Path(__file__).parent


def library(target: str) -> str:
    """A library, as a wheel lays it out or else as a checkout builds it."""
    installed = PACKAGE / "lib" / Path(target).name
    for path in (installed, PACKAGE.resolve() / "../../../.build/bin" / target):
        if path.exists():
            return str(path.resolve())
    raise ImportError(f"tarry's library {installed} is missing; in a checkout, run Python as `./dev run python`")


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tarry")


def cache() -> Path:
    """Holds compiled kernels and shims."""
    return Path(os.environ.get("TARRY_CACHE_DIR") or _user_cache()).absolute()


def latest_mesh() -> Path:
    """Holds the address of the user's latest job, for `tarry status`."""
    return _user_cache() / "latest-mesh"
