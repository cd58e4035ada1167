"""Runs many cases in one process, since importing a framework takes longer than most of them.

    python lightning_cases.py [CASE ...]

A case is a function that checks itself, and in which tarry computes everything. The last line of output maps each
case to its failure, or to null.
"""

import json
import sys
import time
import traceback

import torch

CASES = {}


def device():
    """The device as the script names it: "cuda" with the stand-in on, else "tarry"."""
    return "cuda" if sys.modules["tarry"]._core.stand_in.is_on else "tarry"


def case(function):
    CASES[function.__name__] = function
    return function


def each(**variants):
    """Registers a case for each variant, with that as its argument."""

    def register(function):
        for name, variant in variants.items():
            CASES[f"{function.__name__}.{name}"] = lambda variant=variant: function(variant)
        return function

    return register


def assert_agrees(program, rtol=1e-3, atol=1e-4):
    """`program` takes a device's name. It draws its random numbers on the CPU, from the same seed each time."""
    results = []
    for name in (device(), "cpu"):
        torch.manual_seed(0)
        results.append(program(name))
    torch.testing.assert_close(*results, check_device=False, rtol=rtol, atol=atol)


def _failure(function):
    tarry = sys.modules["tarry"]
    try:
        torch.manual_seed(0)
        tarry.reset_metrics()
        function()
        fallbacks = [op for op in tarry.metrics()["fallbacks"] if not op.startswith("torchvision::")]
        assert not fallbacks, f"fell back for {fallbacks}"
    except Exception:
        return traceback.format_exc(-5, chain=False)
    return None


def main():
    torch.backends.cudnn.allow_tf32 = False
    patterns, failures = sys.argv[1:], {}
    for name, function in CASES.items():
        if not patterns or name in patterns or name.partition(".")[0] in patterns:
            start = time.process_time()
            failures[name] = _failure(function)
            print(f"{name}: {failures[name] or 'holds'} ({time.process_time() - start:.1f} s)", flush=True)
    print(json.dumps(failures))
