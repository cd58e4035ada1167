"""What the `*_cases.py` files here share. Each is a script:

    python lightning_cases.py [CASE ...]

A case is a function that checks itself, and in which tarry computes everything.
"""

import sys

import case_runner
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


def _check(function):
    tarry = sys.modules["tarry"]
    torch.manual_seed(0)
    tarry.reset_metrics()
    function()
    fallbacks = [op for op in tarry.metrics()["fallbacks"] if not op.startswith("torchvision::")]
    assert not fallbacks, f"fell back for {fallbacks}"


def main():
    torch.backends.cudnn.allow_tf32 = False
    sys.exit(case_runner.run(CASES, sys.argv[1:], _check))
