"""Times a transformer whose state is split over two one-core processes: tarry beside FSDP2 over Gloo.

    python fsdp.py [--gloo] [--rounds N] [SIZE ...]

FSDP2 has `fully_shard` on each block and on the root, PyTorch's fused AdamW, and half of the batch in each process.
tarry runs the plain script, with FSDP2's peak as its TARRY_MEMORY_LIMIT. That is too little for the whole state.

A peak is the most bytes that one process has allocated for tensors during a step, weights and optimizer state included.
tarry's also counts the memory that its processes share. Both contenders are alive at once and take turns, so a noisy
machine slows both alike. A step's time includes the upload and reading the loss back.

Both spend about the same time in matrix products, whose share grows with the tokens of a step. So the ratio falls
towards 1 as they grow, whatever the collectives cost.
"""

from __future__ import annotations

import argparse
import itertools
import math
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1]))

from two_processes import Team

TARGET, SECONDS_PER_TURN, WARM_STEPS, VOCABULARY = 1.5, 0.5, 4, 4096


class Size(NamedTuple):
    width: int
    layers: int
    rows: int
    positions: int
    stock: bool = False  # Whether the blocks are PyTorch's own, rather than written out as in GPT-2.


SIZES = {
    "narrow_few": Size(256, 12, 2, 32),
    "narrow_many": Size(256, 12, 4, 128),
    "medium_few": Size(512, 12, 2, 32),
    "medium_some": Size(512, 12, 2, 128),
    "medium_many": Size(512, 12, 8, 128),
    "wide_few": Size(1024, 8, 2, 32),
    "wide_some": Size(1024, 8, 2, 128),
    "wide_many": Size(1024, 8, 8, 128),
    "stock_few": Size(512, 12, 2, 32, stock=True),
    "stock_many": Size(512, 12, 8, 128, stock=True),
}

_step: Callable[[], float]
_optimizer: Any


def _transformer(size: Size) -> Any:
    import torch  # A process must be pinned to its core before this.
    from torch import nn

    width, heads = size.width, size.width // 64

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.out = nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, hidden: torch.Tensor) -> Any:
            q, k, v = (part.unflatten(2, (heads, 64)).transpose(1, 2) for part in self.qkv(hidden).chunk(3, dim=2))
            attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            hidden = hidden + self.out(attended.transpose(1, 2).flatten(2))
            return hidden + self.mlp(hidden)

    class StockBlock(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(
                width, heads, 4 * width, 0, "gelu", batch_first=True, norm_first=True
            )

        def forward(self, hidden: torch.Tensor) -> Any:
            mask = nn.Transformer.generate_square_subsequent_mask(size.positions, hidden.device)
            return self.layer(hidden, mask, is_causal=True)

    class Transformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(VOCABULARY, width), nn.Embedding(size.positions, width)
            self.blocks = nn.Sequential(*(StockBlock() if size.stock else Block() for _ in range(size.layers)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY, bias=False)

        def forward(self, text: torch.Tensor) -> torch.Tensor:
            hidden = self.blocks(self.tokens(text[:, :-1]) + self.positions.weight)
            return nn.functional.cross_entropy(self.head(self.norm(hidden)).flatten(0, 1), text[:, 1:].flatten())

    torch.manual_seed(0)
    return Transformer()


def _build(size: Size, is_tarry: bool, index: int) -> int:
    """Returns the number of parameters."""
    global _step, _optimizer
    import torch
    import workloads

    workloads.keep_pages()
    model = _transformer(size)
    texts = torch.randint(VOCABULARY, (4, size.rows, size.positions + 1))
    if is_tarry:
        model.to("tarry")
    else:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh("cpu", (2,))
        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh)
        texts = texts.chunk(2, dim=1)[index]
    _optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=None if is_tarry else True)
    batches = itertools.cycle(texts)

    def step() -> float:
        loss = model(next(batches).to("tarry" if is_tarry else "cpu"))
        loss.backward()
        _optimizer.step()
        _optimizer.zero_grad()
        return float(loss.item())

    _step = step
    return sum(parameter.numel() for parameter in model.parameters())


def _time(steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        _step()
    return (time.perf_counter() - start) / steps


def _loss() -> float:
    return _step()


def _tarry_peak() -> int:
    import torch

    torch.accelerator.reset_peak_memory_stats()
    _step()
    shared = re.search(r"RssShmem:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return torch.accelerator.max_memory_allocated() + (1024 * int(shared[1]) if shared else 0)


def _fsdp_peak() -> int:
    import torch

    held = sum(
        tensor.to_local().untyped_storage().nbytes()
        for parameter, state in _optimizer.state.items()
        for tensor in (parameter, state["exp_avg"], state["exp_avg_sq"])
    )
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        _step()
    results: Any = profile.kineto_results
    changes = sorted((event.start_ns(), event.nbytes()) for event in results.events() if event.name() == "[memory]")
    return int(held + max(itertools.accumulate(change for _, change in changes)))


def _warm_up(team: Team, size: Size, peak: Callable[[], int]) -> tuple[int, int, float]:
    """Returns the number of parameters, the peak, and the loss after the first few steps."""
    parameters, _ = team.each(_build, lambda index: (size, team.contender == "tarry", index))
    team.each(_time, lambda _: (WARM_STEPS,))
    return parameters, max(team.each(peak, lambda _: ())), statistics.mean(team.each(_loss, lambda _: ()))


def compare(name: str, size: Size, rounds: int) -> bool:
    """Prints one size's figures, and returns whether they meet the target."""
    with Team("ddp") as fsdp:
        parameters, limit, expected = _warm_up(fsdp, size, _fsdp_peak)
        with patch.dict(os.environ, TARRY_MEMORY_LIMIT=str(limit)), Team("tarry") as tarry:
            _, peak, loss = _warm_up(tarry, size, _tarry_peak)

            def seconds(team: Team, steps: int) -> float:
                return float(max(team.each(_time, lambda _: (steps,))))

            turns = [(team, math.ceil(SECONDS_PER_TURN / seconds(team, 1))) for team in (tarry, fsdp)]
            times = [[seconds(*turn) for turn in turns] for _ in range(rounds)]
    if not math.isclose(loss, expected, rel_tol=1e-3):
        raise RuntimeError(f"{name}: tarry's loss is {loss}, but FSDP2's is {expected}")
    ours, theirs = (statistics.median(column) for column in zip(*times, strict=True))
    print(
        f"{name}: {parameters / 1e6:.1f} M parameters ({16 * parameters / 1e6:.0f} MB of state), "
        f"{size.rows * size.positions} tokens; tarry {1e3 * ours:.0f} ms and {peak / 1e6:.1f} MB, "
        f"FSDP2 {1e3 * theirs:.0f} ms and {limit / 1e6:.1f} MB; {theirs / ours:.2f} times as fast",
        flush=True,
    )
    return theirs >= TARGET * ours and peak <= limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="SIZE", help=f"of {', '.join(SIZES)}")
    parser.add_argument("--gloo", action="store_true", help="make tarry use Gloo too, as between machines")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - set(SIZES):
        parser.error(f"unknown sizes: {', '.join(sorted(unknown))}")
    os.environ.update(TORCH_DEVICE_BACKEND_AUTOLOAD="0", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    if args.gloo:
        os.environ["TARRY_SHARED_MEMORY"] = "0"
    if missed := [name for name in args.names or SIZES if not compare(name, SIZES[name], args.rounds)]:
        sys.exit(f"under {TARGET} times as fast, or with a higher peak: {', '.join(missed)}")


if __name__ == "__main__":
    main()
