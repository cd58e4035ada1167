"""Times two one-core CPU devices under TARRY_SHARDING=auto beside one, and writes docs/performance.md.

    python devices.py [--explain] [--no-write] [WORKLOAD[=RATIO] ...]

Each side has its own process, which may use a core for each of its devices, and they take turns.
The ratio is one device's median over that of two. Exits 1 if a workload misses the RATIO given for it.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
import sys

import page
from contenders import Case, Process

ROUNDS = 21
TARGETS = ("mlp=0.95", "cnn=0.95", "resnet18=1.7", "gpt=0.95", "graph_gru=0.95", "kernel_product=0.95")


def latest_choice() -> str:
    import tarry

    return re.findall(r"(?:Splits the work|Declines a split|Nothing is split|Follows hints).*", tarry.explain())[-1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", default=TARGETS, metavar="WORKLOAD[=RATIO]")
    parser.add_argument("--explain", action="store_true", help="print the estimates behind each choice")
    parser.add_argument("--no-write", action="store_true", help="leave docs/performance.md as it is")
    args = parser.parse_intermixed_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("this needs two cores")

    missed = False
    for name, _, wanted in (target.partition("=") for target in args.targets):
        with Process(cores=cores[:1], CPU_NUM_DEVICES="1") as one, Process(cores=cores[:2], CPU_NUM_DEVICES="2") as two:
            expected, start = (process.start("tarry", Case(name)) for process in (one, two))
            if not start.agrees_with(expected, Case(name)):
                sys.exit(f"{name}: the results differ: {start} on two devices, and {expected} on one")
            rounds = [[process.call("seconds_per_step") for process in (one, two)] for _ in range(ROUNDS)]
            choice = two.submit(latest_choice).result()
        alone, together = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
        ratio = alone / together
        print(f"{name}: one device {alone:.2f} ms, two {together:.2f} ms; {ratio:.2f} times as fast", flush=True)
        if args.explain:
            print(f"  {choice}")
        missed |= ratio < float(wanted or 0)
        if page.is_writable() and not args.no_write:
            cells = {"One device, ms": page.number(alone), "Two, ms": page.number(together)}
            cells |= {"Ratio": f"{ratio:.2f}", "Split": "no" if choice.startswith(("Declines", "Nothing")) else "yes"}
            page.update("devices", page.machine(), {"Workload": f"`{name}`"}, cells)
    return int(missed)


if __name__ == "__main__":
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    sys.exit(main())
