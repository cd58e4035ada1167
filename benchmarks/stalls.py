"""Measures what laziness and compilation cost a program, and judges each figure against its limit.

    python stalls.py [CHECK ...]

Every measurement has a new process, and an empty kernel cache unless it says otherwise.
Exits 1 if a figure is over its limit.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from unittest.mock import patch

import torch
import torch.nn.functional as F
import workloads
from torch import nn

T = TypeVar("T")
ROUNDS = 3


class Figure(NamedTuple):
    name: str
    value: float
    limit: float
    detail: str = ""


def isolated(function: Callable[..., T], *arguments: Any, **variables: str) -> T:
    with (
        tempfile.TemporaryDirectory() as cache,
        patch.dict(os.environ, {"TARRY_CACHE_DIR": cache} | variables),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(function, *arguments).result()


def encoder_step(device: str, width: int, depth: int, rows: int) -> Callable[[int], float]:
    """Returns a function that trains on one batch of the given length."""
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.Embedding(100, width), nn.TransformerEncoder(layer, depth), nn.Linear(width, 100))
    optimizer = torch.optim.AdamW(model.to(device).parameters())

    def step(length: int) -> float:
        tokens = torch.randint(100, (rows, length)).to(device)
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def time_first_steps() -> float:
    import tarry  # noqa: F401

    work = workloads.build("resnet18", "tarry")
    start = time.perf_counter()
    for _ in range(5):
        work.step().item()
    return time.perf_counter() - start


def first_steps() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as cache:
        for state, limit in (("an empty", 8), ("a full", 4)):
            seconds = isolated(time_first_steps, TARRY_CACHE_DIR=cache)
            yield Figure(f"Seconds for the first five ResNet-18 steps, with {state} cache", seconds, limit)


def time_new_lengths(device: str) -> float:
    if device == "tarry":
        import tarry  # noqa: F401
    else:
        workloads.keep_pages()

    step = encoder_step(device, width=64, depth=2, rows=8)
    lengths = random.Random(0).sample(range(16, 128), 100)
    for length in lengths[:19]:
        step(length)
    start = time.perf_counter()
    for length in lengths[19:]:
        step(length)
    return (time.perf_counter() - start) / len(lengths[19:])


def new_lengths() -> Iterator[Figure]:
    rounds = [
        (isolated(time_new_lengths, "tarry"), isolated(time_new_lengths, "cpu", TORCH_DEVICE_BACKEND_AUTOLOAD="0"))
        for _ in range(ROUNDS)
    ]
    lazy, eager = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{1e3 * lazy:.1f} ms against {1e3 * eager:.1f} ms"
    yield Figure("An encoder's step at a new length, over eager's", lazy / eager, 2, detail)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def watch_memory(sizes_change: bool) -> list[tuple[int, int]]:
    """The most device and host memory in the second thousand of 10,000 steps, and in the last."""
    import tarry

    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).to("tarry")
    optimizer = torch.optim.Adam(model.parameters())
    sizes = random.Random(0).sample(range(2, 10_002), 10_000) if sizes_change else [1000] * 10_000
    peaks = []
    for first in range(0, len(sizes), 1000):
        tarry.reset_metrics()
        resident = 0
        for size in sizes[first : first + 1000]:
            optimizer.zero_grad()
            model(torch.randn(size, 4).to("tarry")).square().mean().backward()
            optimizer.step()
            resident = max(resident, resident_bytes())
        peaks.append((tarry.metrics()["peak_bytes"], resident))
    return [peaks[1], peaks[-1]]


def long_run() -> Iterator[Figure]:
    for sizes_change, steps in ((False, "equal steps"), (True, "steps of new sizes")):
        early, late = isolated(watch_memory, sizes_change)
        for memory, before, after in zip(("Device", "Host"), early, late, strict=True):
            detail = f"{after / 2**20:.2f} MiB against {before / 2**20:.2f} MiB"
            yield Figure(f"{memory} memory after 10,000 {steps}, over that after 2,000", after / before, 1.05, detail)


def accumulation_peak(name: str, batches: int, uploaded: bool) -> int:
    import tarry

    work = workloads.build(name, "tarry")
    assert work.optimizer is not None
    # Each micro-batch differs, or the compiler would compute equal ones once.
    inputs, labels = (tensor.to("cpu" if uploaded else "tarry") for tensor in work.batches[0])
    for _ in range(4):
        work.optimizer.zero_grad()
        for index in range(batches):
            (work.objective((inputs + index).to("tarry"), labels.to("tarry")) / batches).backward()
        work.optimizer.step()
    tarry.sync(wait=True)
    return tarry.metrics()["peak_bytes"]


def accumulation() -> Iterator[Figure]:
    for name in ("mlp", "cnn"):
        for uploaded, data in ((True, "uploaded"), (False, "resident")):
            few, many = (isolated(accumulation_peak, name, batches, uploaded) for batches in (8, 64))
            detail = f"{many / 2**20:.2f} MiB against {few / 2**20:.2f} MiB"
            yield Figure(f"Peak memory of {name} for 64 {data} micro-batches, over that for 8", many / few, 1.2, detail)


def time_compilation() -> list[tuple[int, float]]:
    """The primitives of a small and of a large graph, and the seconds to compile each once its kernels are known."""
    import tarry

    def compile_step(depth: int) -> tuple[int, float]:
        blocks = [nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU()).to("tarry") for _ in range(depth)]
        x = torch.randn(8, 8).to("tarry")
        for block in blocks:
            x = x + block(x)
        x.square().mean().backward()
        tarry.reset_metrics()
        start = time.perf_counter()
        tarry.sync()
        seconds = time.perf_counter() - start
        assert tarry.metrics()["graphs_compiled"] == tarry.metrics()["executions"] == 1
        return int(re.findall(r"(\d+) primitives", tarry.explain())[-1]), seconds

    per_block = compile_step(10)[0] / 10
    depths = [round(primitives / per_block) for primitives in (2_000, 20_000)]
    return [min((compile_step(depth + more) for more in range(ROUNDS)), key=lambda run: run[1]) for depth in depths]


def compile_time() -> Iterator[Figure]:
    for policy, kind in (("never", "unfused"), ("always", "optimised")):
        (few, short), (many, long) = isolated(time_compilation, TARRY_OPTIMIZE=policy)
        detail = f"{1e3 * long:.0f} ms for {many:,} against {1e3 * short:.0f} ms for {few:,}"
        name = f"Compile time for each of 20,000 {kind} primitives, over that for each of 2,000"
        yield Figure(name, (long / many) / (short / few), 1.5, detail)


CHECKS = {check.__name__: check for check in (first_steps, new_lengths, long_run, accumulation, compile_time)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(CHECKS)} (default: all)")
    names = parser.parse_args().checks or list(CHECKS)
    if unknown := [name for name in names if name not in CHECKS]:
        parser.error(f"no check is called {unknown[0]}")
    missed = False
    for name in names:
        for figure in CHECKS[name]():
            holds = figure.value <= figure.limit
            missed |= not holds
            detail = f" ({figure.detail})" if figure.detail else ""
            verdict = "within" if holds else "OVER"
            print(f"{figure.name}: {figure.value:.2f}{detail}, {verdict} {figure.limit}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
