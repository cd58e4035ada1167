"""Times two one-core processes: tarry beside DistributedDataParallel over Gloo, and beside one tarry process.

    ./dev bench --ddp [--no-write] [WORKLOAD ...]

All contenders are alive at once and take turns, so a noisy machine slows all alike. A step's time includes the upload
and reading the result back. DDP gives each process half the batch, and does not synchronise batch norm; tarry does.
The same DDP program also runs on tarry's device and backend. The figures go into docs/performance.md.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import multiprocessing
import os
import socket
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest.mock import patch

ROUNDS, SECONDS_PER_TURN, WARM_STEPS = 21, 0.3, 5
RIVALS = {"cnn": "ddp", "resnet18": "ddp", "kernel_product": "one tarry"}

_work: Any = None


def _start(contender: str, index: int, count: int, port: int, store_port: int) -> None:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[index]])
    import torch.distributed as dist

    if contender == "ddp":
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=index, world_size=count)
        return
    os.environ.update(TARRY_MESH=f"127.0.0.1:{port}", TARRY_NUM_PROCESSES=str(count))
    os.environ.update(TARRY_PROCESS_INDEX=str(index), CPU_NUM_DEVICES="1")
    import tarry  # noqa: F401

    if contender == "ddp on tarry":
        store = dist.TCPStore("127.0.0.1", store_port, count, index == 0)  # type: ignore[attr-defined]
        dist.init_process_group("tarry", store=store, rank=index, world_size=count)


def _build(name: str, contender: str, index: int) -> None:
    global _work
    import torch
    import workloads

    workloads.keep_pages()
    if not contender.startswith("ddp"):
        _work = workloads.build(name, "tarry")
        return
    training, device = workloads.base.training, "cpu" if contender == "ddp" else "tarry"

    def halved(model: Any, loss: Any, batches: Any, *rest: Any, **options: Any) -> Any:
        halves = [[tensor.chunk(2)[index] for tensor in batch] for batch in batches]
        wrapped = torch.nn.parallel.DistributedDataParallel(model.to(device), gradient_as_bucket_view=True)
        return training(wrapped, loss, halves, *rest, **options, fused=True)

    with patch.object(workloads.reference, "training", halved):
        _work = workloads.build(name, device)


def _time(steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        _work.step().item()
    return (time.perf_counter() - start) / steps


class Team(contextlib.ExitStack):
    def __init__(self, contender: str) -> None:
        super().__init__()
        self.contender = contender
        count = 1 if contender == "one tarry" else 2
        spawn = multiprocessing.get_context("spawn")
        self.processes = [self.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(count)]
        with socket.create_server(("127.0.0.1", 0)) as mesh, socket.create_server(("127.0.0.1", 0)) as store:
            ports = [probe.getsockname()[1] for probe in (mesh, store)]
        self.each(_start, lambda index: (contender, index, count, *ports))

    def __exit__(self, *details: Any) -> bool | None:
        # The processes of a mesh leave together.
        for process in self.processes:
            process.shutdown(wait=False)
        return super().__exit__(*details)

    def each(self, function: Callable[..., Any], arguments: Callable[[int], tuple[Any, ...]]) -> list[Any]:
        futures = [process.submit(function, *arguments(index)) for index, process in enumerate(self.processes)]
        return [future.result() for future in futures]

    def time(self, steps: int) -> float:
        return max(self.each(_time, lambda _: (steps,)))

    def warm_up(self, name: str) -> int:
        """Returns the steps that fill a turn."""
        self.each(_build, lambda index: (name, self.contender, index))
        self.time(WARM_STEPS)
        return math.ceil(SECONDS_PER_TURN / self.time(2))


def main() -> None:
    import page  # It imports PyTorch, which the other processes must not before they are pinned.

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(RIVALS), metavar="WORKLOAD")
    parser.add_argument("--no-write", action="store_true", help="leave docs/performance.md as it is")
    args = parser.parse_intermixed_args()
    os.environ.update(TORCH_DEVICE_BACKEND_AUTOLOAD="0", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    with contextlib.ExitStack() as stack:
        races = [(name, "tarry", RIVALS.get(name, "ddp")) for name in args.names]
        races += [(name, "ddp on tarry", rival) for name, _, rival in races if rival == "ddp"]
        teams = {each: stack.enter_context(Team(each)) for each in {each for race in races for each in race[1:]}}
        for name, contender, rival in races:
            pair = [teams[contender], teams[rival]]
            steps = [team.warm_up(name) for team in pair]
            rounds = [[team.time(count) for team, count in zip(pair, steps, strict=True)] for _ in range(ROUNDS)]
            ours, theirs = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
            ratio = f"{theirs / ours:.2f}"
            print(f"{name}: {contender} {ours:.1f} ms, {rival} {theirs:.1f} ms; {ratio} times as fast")
            if page.is_writable() and not args.no_write:
                against = "DDP over Gloo" if rival == "ddp" else "One tarry process"
                cells = {"tarry, ms": page.number(ours), "Against": against, "Its time, ms": page.number(theirs)}
                block = "processes" if contender == "tarry" else "ddp"
                page.update(block, page.machine(), {"Workload": f"`{name}`"}, cells | {"Ratio": ratio})


if __name__ == "__main__":
    main()
