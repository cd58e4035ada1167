"""Times training steps under a memory limit, beside no limit and beside torch.utils.checkpoint on each block.

    python rematerialization.py [--rounds N] [--cpu-time] [--tiny] [MODEL ...]

The activations are what a step without a limit holds at its peak, less the weights, gradients and optimizer state. One
limit leaves room for a quarter of them. The others are the peaks of checkpointing, in eager PyTorch and on tarry. Each
contender has a process of its own, and they take turns, so a noisy machine slows all alike.

Exits 1 if the quarter costs over 25% more time, if checkpointing is faster at its own peak, or if a planned peak is
over 10% from the measured one.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

sys.path.insert(0, str(Path(__file__).parents[1]))

import workloads
from workloads.reference import _Block

MOST_SLOWDOWN, MOST_PLANNING_ERROR, WARM_STEPS, CLASSES = 1.25, 0.1, 3, 256


class Blocks(nn.Module):
    """A stem, blocks that may each be checkpointed, and a head."""

    def __init__(self, stem: nn.Module, blocks: list[nn.Module], head: nn.Module) -> None:
        super().__init__()
        self.stem, self.blocks, self.head, self.checkpoints = stem, nn.ModuleList(blocks), head, False

    def call(self, block: Callable[..., Any], *arguments: Any) -> Any:
        return checkpoint(block, *arguments, use_reentrant=False) if self.checkpoints else block(*arguments)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = self.call(block, x)
        return self.head(x).flatten(0, -2)


class Recurrent(Blocks):
    """A block is a run of time steps, as many as the square root of the length."""

    def run(self, tokens: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        for x in self.stem(tokens).unbind(1):
            state = self.blocks[0](x, state or None)
        return state

    def forward(self, x: Tensor) -> Tensor:
        state: tuple[Tensor, ...] = ()
        for tokens in x.split(math.isqrt(x.shape[1]), 1):
            state = self.call(self.run, tokens, *state)
        return self.head(state[0])


def transformer(tiny: bool) -> tuple[Blocks, Tensor, Tensor]:
    width, depth, shape = (64, 12, (4, 64)) if tiny else (256, 16, (8, 256))
    head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, CLASSES))
    model = Blocks(nn.Embedding(CLASSES, width), [_Block(width) for _ in range(depth)], head)
    return model, torch.randint(CLASSES, shape), torch.randint(CLASSES, (math.prod(shape),))


def resnet(tiny: bool) -> tuple[Blocks, Tensor, Tensor]:
    from torchvision.models import resnet50

    net, (rows, side) = resnet50(num_classes=CLASSES), ((4, 96) if tiny else (16, 160))
    stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
    head = nn.Sequential(net.avgpool, nn.Flatten(), net.fc)
    model = Blocks(stem, [*net.layer1, *net.layer2, *net.layer3, *net.layer4], head)
    return model, torch.randn(rows, 3, side, side), torch.randint(CLASSES, (rows,))


def lstm(tiny: bool) -> tuple[Blocks, Tensor, Tensor]:
    width, (rows, length) = (16, (256, 64)) if tiny else (128, (512, 144))
    model = Recurrent(nn.Embedding(CLASSES, width), [nn.LSTMCell(width, width)], nn.Linear(width, CLASSES))
    return model, torch.randint(CLASSES, (rows, length)), torch.randint(CLASSES, (rows,))


MODELS = {model.__name__: model for model in (transformer, resnet, lstm)}


class Figures(NamedTuple):
    loss: float
    state_bytes: int
    peak_bytes: int
    planned_bytes: int = 0
    flops: int = 0


_step: Callable[[], float]


def _eager_peak() -> int:
    """The most that a step allocates."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        _step()
    results: Any = profile.kineto_results
    changes = sorted((event.start_ns(), event.nbytes()) for event in results.events() if event.name() == "[memory]")
    return int(max(itertools.accumulate(change for _, change in changes)))


def _prepare(name: str, tiny: bool, device: str, checkpoints: bool, limit: int | None) -> Figures:
    global _step
    if limit:
        os.environ["TARRY_MEMORY_LIMIT"] = str(limit)
    import tarry

    workloads.keep_pages()
    torch.manual_seed(0)
    model, inputs, labels = MODELS[name](tiny)
    model.to(device).checkpoints = checkpoints
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, eps=1e-4, fused=device == "cpu" or None)

    def step() -> float:
        loss = F.cross_entropy(model(inputs.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    _step = step
    first_loss, *_ = [step() for _ in range(WARM_STEPS)]
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    if device == "cpu":
        return Figures(first_loss, 4 * weight_bytes, 3 * weight_bytes + _eager_peak())
    tarry.reset_metrics()
    step()
    metrics = tarry.metrics()
    return Figures(
        first_loss, 4 * weight_bytes, *(metrics[key] for key in ("peak_bytes", "planned_peak_bytes", "dot_flops"))
    )


def _time(clock: Callable[[], float]) -> float:
    start = clock()
    _step()
    return clock() - start


def compare(name: str, tiny: bool, rounds: int, clock: Callable[[], float]) -> list[str]:
    """Prints one model's figures, and returns the targets that they miss."""
    processes: dict[str, ProcessPoolExecutor] = {}
    figures: dict[str, Figures] = {}
    with contextlib.ExitStack() as stack:

        def start(label: str, device: str = "tarry", checkpoints: bool = False, limit: int | None = None) -> Figures:
            process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            figures[label] = process.submit(_prepare, name, tiny, device, checkpoints, limit).result()
            processes[label] = process
            return figures[label]

        def start_within(label: str, limit: int) -> None:
            try:
                start(label, limit=limit)
            except torch.OutOfMemoryError:
                print(f"{name} does not fit in {label}, {limit / 1e6:.1f} MB")

        free = start("no limit")
        start_within("a quarter", free.state_bytes + (free.peak_bytes - free.state_bytes) // 4)
        rivals = {"eager checkpoint": "cpu", "checkpoint on tarry": "tarry"}
        for rival, device in rivals.items():
            start_within(f"the peak of {rival}", start(rival, device, checkpoints=True).peak_bytes)
        times = [[process.submit(_time, clock).result() for process in processes.values()] for _ in range(rounds)]
    seconds = dict(zip(processes, map(statistics.median, zip(*times, strict=True)), strict=True))

    missed = ["a quarter"] if seconds.get("a quarter", math.inf) > MOST_SLOWDOWN * seconds["no limit"] else []
    missed += [rival for rival in rivals if seconds[rival] < seconds.get(f"the peak of {rival}", math.inf)]
    print(f"{name}, with {free.state_bytes / 1e6:.0f} MB of state")
    for label, (loss, _, peak, planned, flops) in figures.items():
        if not math.isclose(loss, free.loss, rel_tol=1e-3):
            raise RuntimeError(f"{name}, {label}: the loss is {loss}, not {free.loss}")
        line = f"  {label:32}{1e3 * seconds[label]:7.0f} ms {seconds[label] / seconds['no limit']:5.2f} times"
        line += f"{peak / 1e6:8.1f} MB"
        if planned:
            line += f" ({planned / 1e6:.1f} planned), {flops / free.flops:.2f} times the products"
            if abs(planned - peak) > MOST_PLANNING_ERROR * peak:
                missed.append(f"the planned peak with {label}")
        print(line, flush=True)
    return [f"{name}: {target}" for target in missed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cpu-time", action="store_true", help="count the processor's time, as on a busy machine")
    parser.add_argument("--tiny", action="store_true", help="use small sizes, to check that it runs")
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    os.environ.update(TORCH_DEVICE_BACKEND_AUTOLOAD="0", CPU_NUM_DEVICES="1")
    clock = time.process_time if args.cpu_time else time.perf_counter
    if missed := [miss for name in args.names or MODELS for miss in compare(name, args.tiny, args.rounds, clock)]:
        sys.exit(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
