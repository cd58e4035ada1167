"""Runs the scripts that are named, in one process, and pickles what each left in `result`, or how it failed.

python run_scripts.py OUTPUT SCRIPT...
"""

import contextlib
import pickle
import runpy
import sys
import traceback
import warnings
from pathlib import Path

import torch


def run(script):
    tarry = sys.modules.get("tarry")
    if tarry:
        tarry.reset_metrics()
    sys.argv = [script]
    try:
        with contextlib.redirect_stdout(None):
            result = runpy.run_path(script, run_name="__main__").get("result")
    finally:
        torch.set_default_device(None)
        torch.set_default_tensor_type(torch.FloatTensor)
        torch.use_deterministic_algorithms(False)
    if tarry:
        assert tarry.metrics()["dot_flops"], "tarry did none of the arithmetic"
        assert not tarry.metrics()["fallbacks"], tarry.metrics()["fallbacks"]
    return result


def main(output, *scripts):
    warnings.simplefilter("ignore")
    torch.backends.cudnn.allow_tf32 = False  # As on CUDA, convolutions on a GPU would round more than the CPU does.
    results, failures = {}, {}
    for script in scripts:
        try:
            results[Path(script).stem] = run(script)
        except Exception:
            failures[Path(script).stem] = traceback.format_exc()
    Path(output).write_bytes(pickle.dumps((results, failures)))


if __name__ == "__main__":
    main(*sys.argv[1:])
