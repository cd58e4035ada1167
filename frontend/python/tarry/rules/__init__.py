"""The rules that lower ATen ops to primitives, one module for each family. Importing this package loads them all."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
