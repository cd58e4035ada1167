"""Runs cases in one process, since importing the libraries takes longer than most cases do.

    python hf_runner.py MODULE[:CASE] ...

A case is a public function of one of the `*_cases.py` files, which takes an empty directory. It fails if it raises, if
an op falls back, if a patch does not fit, or if tarry multiplied no matrices. The last line has each case's error.
"""

import contextlib
import importlib
import io
import json
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import tarry
import torch


def run(case):
    torch.manual_seed(0)
    tarry.reset_metrics()
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
    try:
        with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
            case(Path(directory))
        tarry.sync(wait=True)
        metrics = tarry.metrics()
        assert metrics["dot_flops"], "tarry did none of the arithmetic"
        assert not metrics["fallbacks"], metrics["fallbacks"]
    except Exception:
        return traceback.format_exc()
    return None


def main():
    warnings.filterwarnings("error", "tarry's patch")
    errors = {}
    for argument in sys.argv[1:]:
        file, _, chosen = argument.partition(":")
        for name, case in vars(importlib.import_module(file)).items():
            is_case = getattr(case, "__module__", None) == file and name[0].islower()
            if is_case and (not chosen or name in chosen.split(",")):
                start = time.process_time()
                error = errors[f"{file}:{name}"] = run(case)
                print(f"{name}: {time.process_time() - start:.1f} s", error or "", flush=True)
    print(json.dumps(errors))


if __name__ == "__main__":
    main()
