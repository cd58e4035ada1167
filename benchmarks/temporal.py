"""Times an epoch of examples/temporal_graph.py on a random graph, on tarry beside PyTorch eager, in one run.

Each contender has its own process and they take turns. Exits 1 if tarry is the slower.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

EXAMPLE = Path(__file__).parent.parent / "examples/temporal_graph.py"
ROUNDS, WARM_EPOCHS = 7, 3

_epoch: Callable[[], float]  # The work of a contender's process.


def prepare(device: str, args: argparse.Namespace) -> None:
    global _epoch
    import torch
    import workloads

    if device == "cpu":
        workloads.keep_pages()
    example = runpy.run_path(str(EXAMPLE))
    torch.manual_seed(0)
    edges = torch.randint(args.nodes, (2, args.degree * args.nodes))
    edges = torch.cat([edges, edges.flip(0)], 1).unique(dim=1)
    signal = example["as_signal"](edges, torch.randn(args.snapshots + example["LAGS"], args.nodes))
    model = example["Forecaster"](args.model).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=device == "cpu")
    _epoch = partial(example["train_epoch"], model, optimizer, signal, args.run, device)


def seconds_for_epoch() -> float:
    start = time.perf_counter()
    _epoch()
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="GConvGRU", choices=["GConvGRU", "DCRNN", "TGCN", "A3TGCN2"])
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--degree", type=int, default=5, help="two-way links for each node")
    parser.add_argument("--snapshots", type=int, default=32)
    parser.add_argument("--run", type=int, default=8, help="snapshots for each optimizer step")
    args = parser.parse_args()

    with contextlib.ExitStack() as stack:
        processes = {}
        for device, variables in (("cpu", {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}), ("tarry", {})):
            with patch.dict(os.environ, variables):
                processes[device] = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
                processes[device].submit(prepare, device, args).result()
        rounds = [
            [p.submit(seconds_for_epoch).result() for p in processes.values()] for _ in range(WARM_EPOCHS + ROUNDS)
        ]

    eager, lazy = map(statistics.median, zip(*rounds[WARM_EPOCHS:], strict=True))
    first_eager, first_lazy = map(sum, zip(*rounds[:WARM_EPOCHS], strict=True))
    print(f"eager {1e3 * eager:.0f} ms (first epochs {first_eager:.1f} s)", end=", ")
    print(f"tarry {1e3 * lazy:.0f} ms (first epochs {first_lazy:.1f} s); eager / tarry: {eager / lazy:.2f}")
    return int(lazy > eager)


if __name__ == "__main__":
    sys.exit(main())
