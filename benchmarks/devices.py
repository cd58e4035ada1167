"""Times two CPU devices under TARRY_SHARDING=auto beside one, and writes docs/performance.md.

    python devices.py [--explain] [--no-write] [WORKLOAD[=RATIO] ...]
    ./dev bench --two-devices [--set SET] [--mean RATIO] ...

Each side has its own process, which may use a core for each of its devices, and they take turns. With --two-devices
both sides have all the cores, so the ratio shows what splitting costs.
The ratio is one device's median over that of two. Exits 1 if a workload misses the RATIO given for it.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
import sys

import page
import workloads
from contenders import Case, Process, add_targets, parse_targets

ROUNDS, ROUNDS_ON_ALL_CORES = 21, 7
TARGETS = ("mlp=0.95", "cnn=0.95", "resnet18=1.7", "gpt=0.95", "graph_gru=0.95", "kernel_product=0.95")


def latest_choice() -> str:
    import tarry

    choices = re.findall(r"(?:Splits the work|Declines a split|Nothing is split|Follows hints).*", tarry.explain())
    return choices[-1] if choices else "Nothing is split"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_targets(parser)
    workloads.add_flag(parser)
    parser.add_argument("--two-devices", dest="all_cores", action="store_true", help="give both sides all the cores")
    parser.add_argument("--mean", type=float, default=0, metavar="RATIO", help="the least geometric mean of the ratios")
    parser.add_argument("--explain", action="store_true", help="print the estimates behind each choice")
    args = parser.parse_intermixed_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("this needs two cores")

    wanted = parse_targets(parser, args.targets or (workloads.SETS[args.set] if args.all_cores else TARGETS))
    few, more, turns = (cores, cores, ROUNDS_ON_ALL_CORES) if args.all_cores else (cores[:1], cores[:2], ROUNDS)
    ratios = {}
    for name in wanted:
        with Process(cores=few, CPU_NUM_DEVICES="1") as one, Process(cores=more, CPU_NUM_DEVICES="2") as two:
            expected, start = (process.start("tarry", Case(name)) for process in (one, two))
            if not start.agrees_with(expected, Case(name)):
                sys.exit(f"{name}: the results differ: {start} on two devices, and {expected} on one")
            rounds = [[process.call("seconds_per_step") for process in (one, two)] for _ in range(turns)]
            choice = two.submit(latest_choice).result()
        alone, together = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
        ratio = ratios[name] = alone / together
        print(f"{name}: one device {alone:.2f} ms, two {together:.2f} ms; {ratio:.2f} times as fast", flush=True)
        if args.explain:
            print(f"  {choice}")
        if page.is_writable() and not args.no_write:
            cells = {"One device, ms": page.number(alone), "Two, ms": page.number(together)}
            cells |= {"Ratio": f"{ratio:.2f}", "Split": "no" if choice.startswith(("Declines", "Nothing")) else "yes"}
            page.update(
                "two devices" if args.all_cores else "devices", page.machine(), {"Workload": f"`{name}`"}, cells
            )
    mean = statistics.geometric_mean(ratios.values())
    print(f"geometric mean {mean:.2f}")
    return int(mean < args.mean or any(ratios[name] < wanted[name] for name in wanted))


if __name__ == "__main__":
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    sys.exit(main())
