"""Forecasts weekly chickenpox cases in Hungary's counties with PyTorch Geometric Temporal.

The data is by Rozemberczki et al., from that library's repository. Nothing here says what to split over the devices.

    CPU_NUM_DEVICES=2 ./dev run python examples/temporal_graph.py --model A3TGCN2 --data chickenpox.json
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import numpy as np
import tarry  # noqa: F401
import torch
import torch.nn.functional as F
import torch_geometric.typing
from torch import Tensor, nn
from torch_geometric.data import Data

if not torch_geometric.typing.WITH_TORCH_SPARSE:
    # The library imports one class from this package, which takes long to compile, for a model that is not used here.
    sys.modules["torch_sparse"] = ModuleType("torch_sparse")
    vars(sys.modules["torch_sparse"])["SparseTensor"] = torch_geometric.typing.SparseTensor

from torch_geometric_temporal.dataset import ChickenpoxDatasetLoader
from torch_geometric_temporal.nn.recurrent import A3TGCN2, DCRNN, TGCN, GConvGRU
from torch_geometric_temporal.signal import StaticGraphTemporalSignal, temporal_signal_split

LAGS, WIDTH = 4, 32
CELLS: dict[str, Callable[[], nn.Module]] = {
    "GConvGRU": lambda: GConvGRU(LAGS, WIDTH, K=2),
    "DCRNN": lambda: DCRNN(LAGS, WIDTH, K=2),
    "TGCN": lambda: TGCN(LAGS, WIDTH),
    "A3TGCN2": lambda: A3TGCN2(1, WIDTH, periods=LAGS, batch_size=0),  # It ignores `batch_size`.
}


class Forecaster(nn.Module):
    """Predicts each node's next value, in each of a run of snapshots."""

    def __init__(self, cell: str) -> None:
        super().__init__()
        self.cell = CELLS[cell]()
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, snapshots: list[Data]) -> Tensor:
        if isinstance(self.cell, A3TGCN2):  # It takes the snapshots as a batch, on one graph.
            x = torch.stack([snapshot.x for snapshot in snapshots]).unsqueeze(2)
            return self.head(self.cell(x, snapshots[0].edge_index, snapshots[0].edge_attr)).squeeze(-1)
        state, predictions = None, []
        for snapshot in snapshots:
            state = self.cell(snapshot.x, snapshot.edge_index, snapshot.edge_attr, state)
            predictions.append(self.head(state).squeeze(-1))
        return torch.stack(predictions)


def as_signal(edges: Tensor, series: Tensor) -> StaticGraphTemporalSignal:
    """`series` has a row for each time. A snapshot holds `LAGS` rows, and its target is the next."""
    windows = series.unfold(0, LAGS + 1, 1).numpy()
    return StaticGraphTemporalSignal(edges.numpy(), np.ones(edges.shape[1]), windows[..., :-1], windows[..., -1])


def read_signal(path: Path) -> StaticGraphTemporalSignal:
    data = json.loads(path.read_bytes())
    return as_signal(torch.tensor(data["edges"]).T, torch.tensor(data["FX"]))


def losses(model: Forecaster, signal: StaticGraphTemporalSignal, run: int, device: str) -> Iterator[Tensor]:
    """The mean squared error of each `run` snapshots in turn."""
    for start in range(0, signal.snapshot_count, run):
        snapshots = [snapshot.to(device) for snapshot in signal[start : start + run]]
        yield F.mse_loss(model(snapshots), torch.stack([snapshot.y for snapshot in snapshots]))


def train_epoch(
    model: Forecaster, optimizer: torch.optim.Optimizer, signal: StaticGraphTemporalSignal, run: int, device: str
) -> float:
    seen = []
    for loss in losses(model, signal, run, device):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen.append(loss.detach())
    return torch.stack(seen).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=CELLS, default="GConvGRU")
    parser.add_argument("--data", type=Path, metavar="FILE", help="chickenpox.json (default: the library fetches it)")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--run", type=int, default=16, help="snapshots for each optimizer step")
    parser.add_argument("--device", default="tarry", help="any PyTorch device (default: tarry)")
    args = parser.parse_args()
    if args.run < 1:
        parser.error("--run must be at least 1")

    try:
        signal = read_signal(args.data) if args.data else ChickenpoxDatasetLoader().get_dataset(LAGS)
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"error: cannot read {args.data or 'the data; pass a copy with --data'}: {error!r}")
    training, test = temporal_signal_split(signal, train_ratio=0.8)

    torch.manual_seed(0)
    model = Forecaster(args.model).to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(1, args.epochs + 1):
        print(f"epoch {epoch} loss: {train_epoch(model, optimizer, training, args.run, args.device):.4f}")
    with torch.no_grad():
        test_loss = torch.stack(list(losses(model, test, args.run, args.device))).mean().item()
    print(f"test loss: {test_loss:.4f}; always predicting zero: {np.square(test.targets).mean():.4f}")


if __name__ == "__main__":
    main()
