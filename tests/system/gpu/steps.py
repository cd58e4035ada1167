"""Takes a few steps of a workload, and on a real GPU times them.

steps.py WORKLOAD [--large] [--autocast] [--time]
"""

import sys
import time
from pathlib import Path

import tarry
import torch
from checks.support import mark

sys.path.append(str(Path(__file__).parent.parent.parent.parent / "benchmarks"))
import workloads

WARM_STEPS, TIMED_STEPS = 14, 20


def main():
    work = workloads.build(
        sys.argv[1], "tarry", workloads.Size.LARGE if "--large" in sys.argv else workloads.Size.SMALL
    )
    work.objective = torch.autocast("tarry", torch.bfloat16, enabled="--autocast" in sys.argv)(work.objective)
    is_timed = "--time" in sys.argv
    losses = []

    def take(steps):
        for _ in range(steps):
            losses.append(work.step())
            tarry.sync(wait=not is_timed)

    take(WARM_STEPS)
    mark("warm")
    start = time.perf_counter()
    take(TIMED_STEPS if is_timed else 1)
    mark("done")
    if is_timed:
        print(f"{1e3 * (time.perf_counter() - start) / TIMED_STEPS:.2f} ms a step, loss {losses[-1].item():.4f}")


if __name__ == "__main__":
    main()
