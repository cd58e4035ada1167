"""Recording without running: `export` writes a file, `load` runs one, and `plan` tells what a step would need."""

from tarry._export.exporter import export
from tarry._export.model import Model, load
from tarry._export.planner import Plan, plan

__all__ = ["Model", "Plan", "export", "load", "plan"]
