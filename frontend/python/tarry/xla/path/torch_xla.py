"""Stands in for PyTorch/XLA wherever `python -m tarry.xla` has put this directory on the path."""

from tarry.xla import modules

modules.install()
