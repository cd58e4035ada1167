"""Finds the largest transformer that 1, 2, 4 and 8 CPU devices train. Fails below 0.8 N times that of one device.

    python scaling.py [--limit BYTES] [--tokens ROWS LENGTH] [--grow depth|width] [DEVICES ...]

Each size that the bisection tries is really trained, with AdamW and clipping, until it runs out of memory or has made
three steps. The batch is the same for any number of devices. A transformer grows either deeper or wider.
"""

from __future__ import annotations

import argparse
import bisect
import gc
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.nn.functional as F
from torch import nn

TARGET, STEPS, VOCABULARY, HEADS = 0.8, 3, 1024, 8
FIXED_WIDTH, FIXED_DEPTH, WIDTH_STEP = 192, 8, 8
BYTES_FOR_A_PARAMETER = 16  # A weight, its gradient and two moments.


class Transformer(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.tokens, self.head = nn.Embedding(VOCABULARY, width), nn.Linear(width, VOCABULARY, bias=False)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, HEADS, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(depth)
        )

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(text.shape[1] - 1, text.device)
        hidden = self.tokens(text[:, :-1])
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return F.cross_entropy(self.head(hidden).flatten(0, 1), text[:, 1:].flatten())


def _shape(grow: str, size: int) -> tuple[int, int]:
    return (FIXED_WIDTH, size) if grow == "depth" else (WIDTH_STEP * size, FIXED_DEPTH)


def _parameters(width: int, depth: int) -> int:
    return depth * (12 * width + 13) * width + 2 * VOCABULARY * width


def _trains(width: int, depth: int, rows: int, length: int) -> bool:
    gc.collect()
    try:
        model = Transformer(width, depth).to("tarry")
        optimizer = torch.optim.AdamW(model.parameters())
        for text in torch.randint(VOCABULARY, (STEPS, rows, length + 1)):
            optimizer.zero_grad()
            loss = model(text.to("tarry"))
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            loss.item()
    except torch.OutOfMemoryError:
        return False
    return True


def largest(devices: int, grow: str, limit: int, tokens: tuple[int, int]) -> tuple[int, int]:
    """The width and the depth of the largest transformer that trains."""
    os.environ.update(CPU_NUM_DEVICES=str(devices), TARRY_MEMORY_LIMIT=str(limit))
    import tarry  # noqa: F401

    def size_with(parameters: float) -> int:
        return bisect.bisect(range(1, 10**4), parameters, key=lambda size: _parameters(*_shape(grow, size)))

    def fails(size: int) -> bool:
        return not _trains(*_shape(grow, size), *tokens)

    # The state alone bounds the size. The answer is most likely in the top quarter, so that is searched first.
    most = devices * limit / BYTES_FOR_A_PARAMETER
    sizes, likely = range(1, size_with(most) + 1), size_with(0.75 * most)
    size = bisect.bisect(sizes, False, lo=likely, key=fails)
    return _shape(grow, size if size > likely else bisect.bisect(sizes, False, hi=likely, key=fails))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("devices", type=int, nargs="*", default=[2, 4, 8])
    parser.add_argument("--limit", type=int, default=100_000_000)
    parser.add_argument("--tokens", type=int, nargs=2, default=(8, 64), metavar=("ROWS", "LENGTH"))
    parser.add_argument("--grow", choices=["depth", "width"], action="append")
    options = parser.parse_args()
    holds = True
    for grow in options.grow or ["depth", "width"]:
        counts = {}
        for devices in [1, *options.devices]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                width, depth = process.submit(largest, devices, grow, options.limit, options.tokens).result()
            counts[devices] = _parameters(width, depth)
            times = counts[devices] / counts[1]
            print(
                f"{devices} devices: {depth} layers of width {width}, {counts[devices] / 1e6:.1f} M parameters; "
                f"{times:.2f} times as large, or {times / devices:.2f} N",
                flush=True,
            )
            holds &= times >= TARGET * devices
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
