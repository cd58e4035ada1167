"""Runs scripts that were written for PyTorch/XLA: `python -m tarry.xla script.py`."""
