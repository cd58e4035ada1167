"""Programs that must give the same bits every time. Run by test_determinism.py, on the devices that it names."""

import hashlib
import sys

import tarry
import torch
import torch.nn.functional as F
from torch import nn

STEPS, SAVED_AT = 6, 3


def repeated_calls():
    x = torch.randn(300, 200).to("tarry")
    for program in (lambda: F.layer_norm(x, (200,)), lambda: (x * x).sum(0), lambda: x[:, 7:].softmax(0)):
        first = program().cpu()
        assert all(torch.equal(program().cpu(), first) for _ in range(4))


def scatters():
    """Updates that collide are applied in their order, as on the CPU."""
    rows, values = torch.randint(7, (800,)), torch.randn(800, 5) * torch.logspace(-6, 6, 800)[:, None]
    sums, written = torch.zeros(7, 5), torch.zeros(7, 5)
    for row, value in zip(rows, values, strict=True):
        sums[row] += value
        written[row] = value
    zeros, rows, values = (x.to("tarry") for x in (torch.zeros(7, 5), rows, values))
    assert torch.equal(zeros.index_add(0, rows, values).cpu(), sums)
    assert torch.equal(zeros.index_put((rows,), values).cpu(), written)


class Messages(nn.Module):
    """Its gradient is split by features, and so at first is its momentum."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)

    def forward(self, x):
        nodes = self.linear(x.flatten(0, 1))
        sources, targets = torch.randint(len(nodes), (2, 900), device=x.device)
        return nodes.index_add(0, targets, nodes[sources]).view_as(x)


def training(checkpoint, resume=False):
    """Prints a digest of the weights after the last step."""
    layers = [nn.Embedding(11, 16), Messages(), nn.Linear(16, 48), nn.LayerNorm(48), nn.Dropout(0.1), nn.Flatten()]
    model = nn.Sequential(*layers, nn.BatchNorm1d(240), nn.Linear(240, 11)).to("tarry")
    optimizer = torch.optim.SGD(model.parameters(), 1e-2, momentum=0.9)
    if resume:
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        torch.tarry.set_rng_state(saved["random"])
    for step in range(SAVED_AT if resume else 0, STEPS):
        if step == SAVED_AT and not resume:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**state, "random": torch.tarry.get_rng_state()}, checkpoint)
        tokens = torch.randint(11, (37, 6), generator=torch.Generator().manual_seed(step)).to("tarry")
        optimizer.zero_grad()
        F.cross_entropy(model(tokens[:, :5]), tokens[:, 5]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    assert not tarry.metrics()["fallbacks"]
    print(hashlib.sha256(b"".join(x.cpu().numpy().tobytes() for x in model.state_dict().values())).hexdigest())


def resumed_training(checkpoint):
    training(checkpoint, resume=True)


torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
globals()[sys.argv[1]](*sys.argv[2:])
