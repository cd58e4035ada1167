"""torchvision."""

from __future__ import annotations

from tarry._core.import_hook import after_import
from tarry._integrations import vision_ops


@after_import("torchvision.ops")
def _register_autocast(_: object) -> None:
    vision_ops.register_autocast()
