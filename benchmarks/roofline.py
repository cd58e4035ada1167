"""The machine's best rates of arithmetic and of memory traffic, by whichever of PyTorch and tarry is the faster."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import torch

SECONDS_PER_RATE = 0.3


def _least_seconds(gpu: bool, operand: torch.Tensor, work: Callable[[torch.Tensor], object]) -> float:
    import tarry

    times = []
    for device in ("cuda" if gpu else "cpu", "tarry"):
        moved = operand.to(device)
        runs, deadline = 0, time.perf_counter() + SECONDS_PER_RATE
        while (begin := time.perf_counter()) < deadline or runs < 8:
            result = work(moved)
            tarry.sync(wait=True)
            if device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - begin)
            runs += 1
            del result
    return min(times)


def measure(gpu: bool, bfloat16: bool) -> dict[str, float]:
    """The operations a second at each precision, and the bytes a second of "memory"."""
    side, count = (8192, 2**28) if gpu else (1536, 2**26)
    rates: dict[str, float] = {}
    for precision in ["float32", *["bfloat16"] * bfloat16, *["TF32"] * gpu]:
        torch.backends.cuda.matmul.allow_tf32 = precision == "TF32"
        matrix = torch.ones(side, side, dtype=torch.bfloat16 if precision == "bfloat16" else torch.float32)
        rate = 2 * side**3 / _least_seconds(gpu, matrix, lambda x: x @ x)
        rates[precision] = max(rate, rates.get("float32", 0))
    return rates | {"memory": 8 * count / _least_seconds(gpu, torch.ones(count), torch.Tensor.neg_)}


def seconds(work: Mapping[str, int], rates: Mapping[str, float]) -> float:
    times = {name: amount / rates[name] for name, amount in work.items()}
    return max(times.pop("memory"), sum(times.values()))
