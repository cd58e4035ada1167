"""Runs the cases of Hugging Face's libraries in one process.

    python hf_runner.py MODULE[:CASE,...] ...

A case is a public function of one of the `*_cases.py` files, which takes an empty directory. It fails if it raises, if
an op falls back, if a patch does not fit, or if tarry multiplied no matrices.
"""

import contextlib
import importlib
import io
import sys
import tempfile
import warnings
from pathlib import Path

import case_runner
import tarry
import torch


def check(case):
    torch.manual_seed(0)
    tarry.reset_metrics()
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        case(Path(directory))
    tarry.sync(wait=True)
    metrics = tarry.metrics()
    assert metrics["dot_flops"], "tarry did none of the arithmetic"
    assert not metrics["fallbacks"], metrics["fallbacks"]


def main():
    warnings.filterwarnings("error", "tarry's patch")
    has_failed = False
    for argument in sys.argv[1:]:
        module, _, names = argument.partition(":")
        cases = case_runner.cases_in(importlib.import_module(module))
        has_failed |= case_runner.run(cases, names.split(",") if names else (), check)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
