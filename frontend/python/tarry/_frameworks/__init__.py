"""Makes libraries choose tarry, and work on it. Each file here patches one library, through `after_import`.

All of these files are imported with tarry, so none imports its library at the top. A file whose name begins with an
underscore is left for another to import.
"""

from __future__ import annotations

import importlib
import pkgutil


def install() -> None:
    for file in pkgutil.iter_modules(__path__):
        if not file.name.startswith("_"):
            importlib.import_module(f"{__name__}.{file.name}")
