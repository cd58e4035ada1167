"""Programs whose results must not depend on the devices. The device count is fixed at start, so each run is a process.

python scenarios.py OUTPUT NAME...
"""

import io
import sys
import traceback

import tarry
import torch
import torch.nn.functional as F
from torch import nn


def _step(net, optimizer, x, labels):
    optimizer.zero_grad()
    loss = F.cross_entropy(net(x.to("tarry")), labels.to("tarry"))
    loss.backward()
    optimizer.step()
    return loss.item()


def _state(net):
    return {name: tensor.cpu() for name, tensor in net.state_dict().items()}


def _small_net():
    net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4)).to("tarry")
    return net, torch.optim.SGD(net.parameters(), lr=0.1)


def training():
    """Dropout and batch norm, on batches that divide, that do not, and that leave a device empty."""
    layers = [nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.3)]
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3)).to("tarry")
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for rows in (12, 12, 7, 2):
        # Each device's rows have another mean, so statistics of one shard would show.
        x = torch.randn(rows, 2, 6, 6) + torch.arange(rows).view(-1, 1, 1, 1)
        losses.append(_step(net, optimizer, x, torch.randint(3, (rows,))))
    return losses, _state(net)


def steady_steps():
    """The graphs compiled and the collectives run in one step, after the first few."""
    net, optimizer = _small_net()
    for _ in range(5):
        tarry.reset_metrics()
        _step(net, optimizer, torch.randn(12, 8), torch.randint(4, (12,)))
    metrics = tarry.metrics()
    return metrics["graphs_compiled"], metrics["collectives"]


def read_between_forward_and_backward():
    net, _ = _small_net()
    loss = F.cross_entropy(net(torch.randn(12, 8).to("tarry")), torch.randint(4, (12,)).to("tarry"))
    value = loss.item()
    loss.backward()
    return value, [p.grad.cpu() for p in net.parameters()]


def hints():
    """Each way to split a small product, and the collectives that it takes."""
    x, w = torch.randn(7, 5), torch.randn(5, 4)
    products, collectives = [], []
    for compute in (
        lambda x, w: tarry.shard(x, 0) @ w,
        lambda x, w: tarry.shard(x, -1) @ w,
        lambda x, w: tarry.replicate(x @ tarry.shard(w, 1)),
    ):
        tarry.reset_metrics()
        # Fresh uploads, since a tensor stays where its first use put it.
        products.append(compute(x.to("tarry"), w.to("tarry")).cpu())
        collectives.append(tarry.metrics()["collectives"])
    return products, collectives


def whole_and_split_in_turn():
    """Work that separate devices would split, with and without a hint, and the collectives that it takes."""
    conv, x = nn.Conv2d(16, 32, 3).to("tarry"), torch.randn(16, 16, 48, 48)
    sums, collectives = [], []
    for is_hinted in (False, True, False, False, True, False):
        tarry.reset_metrics()
        with torch.no_grad():
            batch = tarry.shard(x.to("tarry"), 0) if is_hinted else x.to("tarry")
            sums.append(conv(batch).square().mean(dim=(0, 2, 3)).cpu())
        collectives.append(tarry.metrics()["collectives"])
    return sums, collectives


def too_large_for_one_device():
    """Its tensors take 8 MB together, but none takes over 2."""
    weight = torch.randn(256, 256).to("tarry")
    outputs = [torch.randn(1600, 256).to("tarry")]
    for _ in range(4):
        outputs.append((outputs[-1] @ weight / 16).tanh())
    tarry.sync()
    return [output.cpu() for output in outputs]


def use_of_a_split_tensor():
    t = tarry.shard(torch.arange(35.0).view(7, 5).to("tarry"), 0)
    tarry.sync()
    seen = {"text": repr(t), "element": t[6, 1].item(), "transposed": t.t().cpu()}
    t.mul_(2)
    t[2:5, 1] = -1
    tarry.sync()
    t += t.flip(0)
    file = io.BytesIO()
    torch.save(t, file)
    file.seek(0)
    return seen | {"saved": torch.load(file, map_location="cpu"), "running_sum": t.cumsum(0).cpu()}


def bad_label():
    net, optimizer = _small_net()
    x, labels = torch.randn(12, 8), torch.randint(4, (12,))
    _step(net, optimizer, x, labels)
    before, message = _state(net), None
    try:
        _step(net, optimizer, x, torch.cat([labels[:-1], torch.tensor([99])]))
    except (IndexError, RuntimeError) as error:
        message = str(error)
    after = _state(net)
    return message, before, after, _step(net, optimizer, x, labels)


if __name__ == "__main__":
    output, *names = sys.argv[1:]
    results, failures = {}, {}
    for name in names:
        torch.manual_seed(0)
        try:
            results[name] = globals()[name]()
        except Exception:
            failures[name] = traceback.format_exc()
    torch.save((results, failures), output)
