"""Registers the device with PyTorch, and adapts PyTorch and other libraries to it."""
