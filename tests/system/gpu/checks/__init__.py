"""Comparisons with PyTorch's CPU kernels, a module for each topic. `mechanisms.py` runs them by name.

A module lists its checks in `CHECKS`, and those that the simulator cannot run in `CHECKS_OF_REAL_GPUS`.
"""

import importlib
import pkgutil


def listed(name):
    modules = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    return [check for module in modules for check in getattr(module, name, ())]
