"""Ahead-of-time compilation: `export` writes a file, and `load` runs one. docs/export.md is the guide."""

from tarry._export.exporter import export
from tarry._export.model import Model, load

__all__ = ["Model", "export", "load"]
