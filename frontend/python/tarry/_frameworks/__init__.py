"""Makes libraries choose tarry, and work on it. Each file here patches one library, through `after_import`.

All of these files are imported with tarry, so none imports its library at the top. A file whose name begins with an
underscore is left for another to import.
"""

from __future__ import annotations

import importlib
import pkgutil


def install() -> None:
    for file in pkgutil.walk_packages(__path__, f"{__name__}."):
        if not file.name.rpartition(".")[2].startswith("_"):
            importlib.import_module(file.name)
