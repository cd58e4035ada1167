"""Times the common ops and layers on tarry beside PyTorch eager, in one process, and writes docs/performance.md.

    ./dev bench --sweep [--small | --large] [--forward | --backward] [--least RATIO] [--profile] [--no-write]
                        [PATTERN ...]

A PATTERN is a name from workloads/ops.py, with wildcards. A step calls the op on inputs that are on the device already,
keeps the results, and waits for them. At the small size it makes 16 calls, each on inputs of its own, since no program
waits after every small op. Steps take two sets of inputs in turn, so no result can be kept from the step before.
The ratio is eager's least time over tarry's: above 1, tarry is ahead. Exits 1 if a result or a gradient is not eager's,
if an op falls back, or if a ratio is under --least.
"""

from __future__ import annotations

import argparse
import copy
import fnmatch
import itertools
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import page
import torch
import workloads
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from workloads.ops import Op, ops

SMALL_CALLS = 16
WARM_STEPS, ROUNDS, SECONDS_PER_TURN, STEPS_PER_TURN = 3, 2, 0.02, 2
TOLERANCE, RANDOM_TOLERANCE = 1e-4, 0.1

Inputs = list[tuple[Tensor, bool]]


def _differentiable(results: Any) -> list[Tensor]:
    return [result for result in pytree.tree_leaves(results) if result.requires_grad]


class Side:
    """One device's copy of an op, and of the inputs of each call of each step."""

    def __init__(self, function: Callable[..., Any], steps: list[list[Inputs]], device: str, backward: bool) -> None:
        import tarry

        self.wait = (lambda: tarry.sync(wait=True)) if device == "tarry" else (lambda: None)
        self.function, self.backward, self.weights = function, backward, []
        if isinstance(function, nn.Module):
            self.function = layer = copy.deepcopy(function).to(device)
            self.weights = list(layer.parameters())
        self.steps = [
            [[x.detach().to(device).requires_grad_(backward and learned) for x, learned in call] for call in step]
            for step in steps
        ]
        self.turns = itertools.cycle([(step, _differentiable(step) + self.weights) for step in self.steps])
        self.seeds: list[Tensor] = []
        if backward:
            torch.manual_seed(1)
            outputs = _differentiable([self.function(*call) for call in self.steps[0]])
            self.seeds = [torch.randn(y.shape, dtype=y.dtype).to(device) for y in outputs]

    def step(self) -> Any:
        calls, leaves = next(self.turns)
        with torch.set_grad_enabled(self.backward):
            results: Any = [self.function(*call) for call in calls]
        if self.backward:
            outputs = results if isinstance(results[0], Tensor) else _differentiable(results)
            results = results, torch.autograd.grad(outputs, leaves, self.seeds)
        self.wait()
        return results

    def least_seconds(self) -> float:
        times: list[float] = []
        while sum(times) < SECONDS_PER_TURN or len(times) < STEPS_PER_TURN:
            begin = time.perf_counter()
            self.step()
            times.append(time.perf_counter() - begin)
        return min(times)


def agrees(actual: Tensor, expected: Tensor, random: bool) -> bool:
    actual, expected = actual.detach().cpu(), expected.detach()
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if random:
        return math.isclose(actual.norm(), expected.norm(), rel_tol=RANDOM_TOLERANCE)
    if not (expected.is_floating_point() or expected.is_complex()):
        return actual.equal(expected)
    return bool((actual - expected).norm() <= TOLERANCE * (expected.norm() + 1e-2))


def measure(op: Op, large: bool, backward: bool, profile: bool = False) -> tuple[float, float]:
    """The seconds for a call, eager's and tarry's. Raises `AssertionError` if tarry's results are not right."""
    import tarry

    torch.manual_seed(0)
    function, calls = op.build(), 1 if large else SMALL_CALLS
    steps = [[op.draw() for _ in range(calls)] for _ in range(2)]
    tarry.reset_metrics()
    sides = [Side(function, steps, device, backward) for device in ("cpu", "tarry")]
    for _ in range(WARM_STEPS):
        expected, actual = (side.step() for side in sides)
    pairs = zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True)
    assert all(agrees(*pair, op.random) for pair in pairs), "the results differ"
    assert not tarry.metrics()["fallbacks"], "it falls back"
    del expected, actual, pairs

    rounds = [[side.least_seconds() / calls for side in sides] for _ in range(ROUNDS)]
    if profile:
        with tarry.profile() as report:
            sides[1].step()
        print(report, flush=True)
    eager, ours = map(min, zip(*rounds, strict=True))
    return eager, ours


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--least", type=float, default=0, metavar="RATIO", help="fail if a ratio is lower")
    for flag, text in {
        "--small": "only the small size",
        "--large": "only the large size",
        "--forward": "only the forward pass alone",
        "--backward": "only the forward pass with the backward pass",
        "--profile": "print tarry's profile of each step",
        "--no-write": "leave docs/performance.md as it is",
    }.items():
        parser.add_argument(flag, action="store_true", help=text)
    args = parser.parse_intermixed_args()
    names = list(ops(large=False))
    for pattern in args.patterns:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no op matches {pattern}; there are {', '.join(names)}")
    args.names = [name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in args.patterns)]
    args.sizes = [False, True] if args.small == args.large else [args.large]
    args.passes = [False, True] if args.forward == args.backward else [args.backward]
    return args


def main() -> int:
    args = parse()
    writes = page.is_writable() and not args.no_write
    workloads.keep_pages()
    os.environ.setdefault("CPU_NUM_DEVICES", "1")
    # A step that repeats is optimised anyway. This spares compiling it unfused first.
    os.environ.setdefault("TARRY_OPTIMIZE", "always")

    ratios: dict[str, float] = {}
    failed = False
    for name in args.names:
        cells, line = {}, []
        for large, backward in itertools.product(args.sizes, args.passes):
            op, column = ops(large)[name], ("Large" if large else "Small") + (", with backward" if backward else "")
            cells[column] = ""
            if backward and not op.backward:
                continue
            try:
                eager, ours = measure(op, large, backward, args.profile)
            except AssertionError as error:
                failed, cells[column] = True, str(error)
                line.append(f"{column.lower()}: {error}")
                continue
            ratios[f"{name} ({column.lower()})"] = eager / ours
            cells[column] = f"{eager / ours:.2f}"
            line.append(f"{column.lower()} {eager / ours:.2f} ({page.number(1e6 * eager)} / {page.number(1e6 * ours)})")
        print(f"{name}: {'; '.join(line)}", flush=True)
        if writes:
            page.update("sweep", page.machine(), {"Op": f"`{name}`"}, cells)

    if ratios:
        print(f"eager's microseconds / tarry's: geometric mean {statistics.geometric_mean(ratios.values()):.2f}")
    if behind := [f"{name} {ratio:.2f}" for name, ratio in ratios.items() if ratio < args.least]:
        print(f"under {args.least:g}: {', '.join(behind)}")
    return int(failed or bool(behind))


if __name__ == "__main__":
    sys.exit(main())
