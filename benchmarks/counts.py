"""Counts what a warm bfloat16 step of each large workload asks of a simulated H100, and writes docs/performance.md.

    ./dev bench --counts [--no-write] [--set models] [WORKLOAD ...]

It times no GPU. Only a few blocks of each kernel run, and their traffic is scaled to the whole launch.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from collections import Counter
from dataclasses import dataclass
from typing import Any

os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # Only the processes that count start a device.

import page
import torch
import workloads
from contenders import Process
from page import number
from workloads import Size

CAPTION = "Counts from the simulator, not from a GPU"
WARM_ROUNDS, LEAST_WARM_STEPS = 4, 14
# What these do next depends on values that they read back, so every block has to run.
READS_VALUES = ("generate", "gat_train", "sampled_graphs", "gp_fit")
# What the journal calls the work that the host issues.
LAUNCHES = ("launch", "matmul", "convolution", "attention", "solver", "fft", "graph")


@dataclass
class Step:
    entries: list[dict[str, Any]]
    metrics: dict[str, Any]

    def of(self, *kinds: str) -> list[dict[str, Any]]:
        return [entry for entry in self.entries if entry["what"] in kinds]


def _warm_step(name: str, size: Size, journal_path: str) -> Step:
    import tarry

    work = workloads.build(name, "tarry", size)
    if name not in workloads.FULL_PRECISION:
        work.objective = torch.autocast("tarry", torch.bfloat16)(work.objective)
    for _ in range(max(LEAST_WARM_STEPS, WARM_ROUNDS * len(work.batches))):
        work.step().item()
    tarry.sync(wait=True)
    tarry.reset_metrics()
    with open(journal_path) as journal:
        journal.seek(0, os.SEEK_END)
        work.step().item()
        tarry.sync(wait=True)
        return Step([json.loads(line) for line in journal], tarry.metrics())


def warm_step(name: str, size: Size, disabled: str) -> Step:
    settings = {"SIM_GPU_MEMORY": str(80 << 30), "SIM_GPU_PTXAS": "", "TARRY_CUDA_DISABLE": disabled}
    if size == Size.LARGE:
        settings["SIM_GPU_SAMPLE"] = "32"
    with tempfile.NamedTemporaryFile() as file, Process(cores=None, SIM_GPU_JOURNAL=file.name, **settings) as process:
        return process.submit(_warm_step, name, size, file.name).result()


def count(name: str) -> page.Row:
    size = Size.TINY if name in READS_VALUES else Size.LARGE
    # The journal does not look inside a CUDA graph.
    unrolled, replayed = warm_step(name, size, "graphs,tuning"), warm_step(name, size, "tuning")
    products = Counter(entry["math"] for entry in unrolled.of("matmul", "convolution"))
    metrics = replayed.metrics
    return {
        "Size": size.name.lower(),
        "Moved, GB": number(sum(entry["bytes"] for entry in unrolled.of("traffic")) / 1e9),
        "Products": ", ".join(f"{times} {math}" for math, times in products.most_common()) or "0",
        "Misaligned": str(sum(entry["alignment"] < 16 for entry in unrolled.of("matmul"))),
        "Kernels": str(len(unrolled.of("launch"))),
        "Launches": str(len(replayed.of(*LAUNCHES))),
        "Round trips": str(len(replayed.of("download"))),
        "Ops before the first launch": f"{metrics['ops_before_launch']} of {metrics['recorded_ops']}",
        "Host time before it, ms": number(metrics["nanoseconds_before_launch"] / 1e6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="by default those of both sets")
    parser.add_argument("--set", choices=workloads.SETS, help="only the workloads of this set")
    parser.add_argument("--no-write", action="store_true", help="leave docs/performance.md as it is")
    args = parser.parse_intermixed_args()
    workloads.check_names(parser, args.names)
    if not os.environ.get("SIM_GPU_COUNT"):
        parser.error("this needs the simulator: run ./dev bench --counts")
    print(CAPTION)
    for name in args.names or workloads.SETS.get(args.set, workloads.NAMES):
        cells = count(name)
        print(f"{name}: {'; '.join(f'{title}: {cell}' for title, cell in cells.items())}", flush=True)
        if page.is_writable() and not args.no_write:
            page.update("counts", CAPTION, {"Workload": f"`{name}`"}, cells)


if __name__ == "__main__":
    main()
