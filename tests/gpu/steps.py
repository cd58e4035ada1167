"""Takes a few steps of a workload, and on a real GPU times them.

steps.py WORKLOAD [--large] [--autocast] [--time]
"""

import sys
import time
from pathlib import Path

import tarry
import torch
from mechanisms import mark

sys.path.append(str(Path(__file__).parent.parent.parent / "benchmarks"))
import workloads

WARM_STEPS, TIMED_STEPS = 12, 20


def main():
    work = workloads.build(sys.argv[1], "tarry", large="--large" in sys.argv)
    work.objective = torch.autocast("tarry", torch.bfloat16, enabled="--autocast" in sys.argv)(work.objective)
    for _ in range(WARM_STEPS):
        loss = work.step()
        tarry.sync()
    mark("warm")
    start = time.perf_counter()
    steps = TIMED_STEPS if "--time" in sys.argv else 1
    for _ in range(steps):
        loss = work.step()
        tarry.sync()
    mark("done")
    if "--time" in sys.argv:
        print(f"{1e3 * (time.perf_counter() - start) / steps:.2f} ms a step, loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
