"""Steps that are cut between their forward and backward passes, and whose activations are several times the limit."""

import copy
import gc
import sys

import case_runner
import pytest
import tarry
import torch
import torch.nn.functional as F
from torch import nn

LIMIT = 6_000_000
ROWS, WIDTH, DEPTH = 512, 32, 16


class Block(nn.Module):
    """Saves 0.7 MB."""

    def __init__(self, norm=nn.LayerNorm):
        super().__init__()
        self.body = nn.Sequential(norm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        return x + self.body(x)


class CheckedBlock(Block):
    def forward(self, x):
        assert not x.isnan().any()
        return super().forward(x)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(WIDTH, 2), nn.ModuleList(Block().body for _ in range(2))

    def forward(self, x):
        # The routing is real work, but the same in each step, so that few graphs are compiled.
        bias = 100 * F.one_hot(torch.arange(len(x), device=x.device) % 2, 2)
        scores = self.router(x)
        chosen, gates, y = (scores + bias).argmax(1), scores.sigmoid(), torch.zeros_like(x)
        for i, expert in enumerate(self.experts):
            (rows,) = torch.where(chosen == i)
            y.index_add_(0, rows, expert(x[rows]) * gates[rows, i, None])
        return x + y


def _network(block=Block, depth=DEPTH, classes=8):
    torch.manual_seed(0)
    return nn.Sequential(*(block() for _ in range(depth)), nn.Linear(WIDTH, classes))


def _batch(device):
    return torch.randn(ROWS, WIDTH).to(device), torch.randint(8, (ROWS,)).to(device)


def _train(model, step, device, steps):
    model = copy.deepcopy(model).to(device)
    optimizer, seen = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9), []
    torch.manual_seed(1)
    for _ in range(steps):
        seen.append(step(model, device))
        optimizer.step()
        optimizer.zero_grad()
    return seen, {name: value.cpu() for name, value in model.state_dict().items()}


def _compare(model, step, steps=2, atol=1e-4):
    """Returns the operations of tarry's matrix products, over those of a step that recomputes nothing."""
    expected = _train(model, step, "cpu", steps)
    gc.collect()
    tarry.reset_metrics()
    with tarry.explain() as report:
        actual = _train(model, step, "tarry", steps)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=atol)
    assert "A graph failed" not in report, report
    weights = sum(each.weight.numel() for each in model.modules() if isinstance(each, nn.Linear))
    return tarry.metrics()["dot_flops"] / (6 * ROWS * max(weights, 1) * steps)


def _reading(read):
    def step(model, device):
        inputs, labels = _batch(device)
        logits = model(inputs)
        loss = F.cross_entropy(logits, labels)
        seen = read(loss, logits)
        loss.backward()
        return seen

    return step


def _resident():
    gc.collect()
    tarry.sync(wait=True)
    return torch.accelerator.memory_allocated()


def loss_read_first():
    assert _compare(_network(), _reading(lambda loss, _: loss.item()), steps=3) < 4 / 3


def several_reads():
    def read(loss, logits):
        seen = [bool(loss.isnan()), loss.item(), logits.detach().cpu(), logits.argmax(1).cpu(), loss.item()]
        assert torch.equal(seen[2], logits.detach().cpu())
        return seen

    _compare(_network(), _reading(read))


def synchronisation():
    _compare(_network(), _reading(lambda *_: tarry.sync(wait=True)))


def running_statistics():
    _compare(_network(lambda: Block(nn.BatchNorm1d)), _reading(lambda loss, _: loss.item()))


def reads_in_every_layer():
    assert _compare(_network(CheckedBlock), _reading(lambda *_: None)) < 1.5


def routing():
    _compare(_network(Experts, depth=10), _reading(lambda *_: None))


def random_masks():
    x = torch.ones(ROWS, 4 * WIDTH, device="tarry", requires_grad=True)
    scale = torch.ones((), device="tarry", requires_grad=True)
    y = x
    for _ in range(40):
        y = F.dropout(y * scale, 0.02)
    read = y.detach().cpu()
    y.sum().backward()
    assert 0.3 < read.count_nonzero() / read.numel() < 0.6
    torch.testing.assert_close(x.grad.cpu(), read)
    torch.testing.assert_close(scale.grad.cpu(), 40 * read.sum())


def maxima_are_found_again():
    def step(model, device):
        x, peaks = _batch(device)[0], []
        for block in model[:-1]:
            hidden = block.body[:2](x)
            peaks.append((hidden, hidden.amax()))
            x = x + block.body[2:](hidden)
        hidden, peak = peaks[3]
        loss, peaks = x.square().mean() + peak, peak.item()
        assert (hidden == peaks).sum().item() == 1
        loss.backward()

    _compare(_network(depth=10), step, steps=1)


def bad_label():
    model = _network(lambda: Block(nn.BatchNorm1d)).to("tarry")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    before = model[0].body[1].weight.cpu()
    for cut in (torch.Tensor.item, lambda _: tarry.sync()):
        inputs, labels = _batch("tarry")
        with pytest.raises(IndexError, match="cut_cases"):
            loss = F.cross_entropy(model(inputs), labels + 1)
            cut(loss)
            loss.backward()
            optimizer.step()
            tarry.sync(wait=True)
        del loss
        optimizer.zero_grad()
        assert torch.equal(model[0].body[1].weight.cpu(), before)
    assert model[0].body[0].num_batches_tracked.item() == 2
    _reading(lambda loss, _: loss.item())(model, "tarry")
    optimizer.step()
    assert not torch.equal(model[0].body[1].weight.cpu(), before)


def no_backward_pass():
    model = _network().to("tarry")
    model(_batch("tarry")[0]).sum().item()
    before = _resident()
    for _ in range(3):
        loss = model(_batch("tarry")[0]).sum()
        loss.item()
        assert _resident() - tarry.metrics()["derived_bytes"] > before
        del loss
    # The weights have not changed, so what was derived from them is kept.
    assert _resident() - tarry.metrics()["derived_bytes"] == before


def activations_that_outlive_the_step():
    def step(model, device):
        inputs, labels = _batch(device)
        features = [model[:5](inputs)]
        features.append(model[5].body[:3](features[0]))
        loss = F.cross_entropy(model[5:](features[0]), labels) + features[1].mean()
        loss.item()
        loss.backward()
        kept.append(features[1].detach())

    kept = []
    _compare(_network(), step)
    torch.testing.assert_close([each.cpu() for each in kept[2:]], kept[:2], rtol=1e-3, atol=1e-4)


def two_backward_passes():
    def step(model, device):
        inputs, labels = _batch(device)
        logits = model(inputs.requires_grad_())
        (saliency,) = torch.autograd.grad(logits.square().mean(), inputs, retain_graph=True)
        seen = saliency.norm().item()
        F.cross_entropy(logits, labels).backward()
        return seen

    _compare(_network(), step)


def micro_batches():
    step = _reading(lambda loss, _: loss.item())
    _compare(_network(), lambda *arguments: [step(*arguments) for _ in range(3)], steps=1)


def adversaries():
    def train(device):
        generator, critic = _network(classes=WIDTH).to(device), _network(depth=1, classes=1).to(device)
        first, second = (torch.optim.SGD(each.parameters(), lr=0.01) for each in (critic, generator))
        for _ in range(2):
            fake = generator(_batch(device)[0])
            critic(fake.detach()).mean().backward()
            first.step()
            (-critic(fake).mean()).backward()
            second.step()
            first.zero_grad(), second.zero_grad()
        return [weight.detach().cpu() for weight in (*generator.parameters(), *critic.parameters())]

    torch.testing.assert_close(train("tarry"), train("cpu"), rtol=1e-3, atol=1e-4)


def long_recurrence():
    """It is cut for its length, in the forward and in the backward pass."""

    def step(model, device):
        state = inputs = torch.randn(32, WIDTH).to(device)
        for _ in range(900):
            state = (0.5 * model(state) + inputs).tanh()
        state.square().mean().backward()

    _compare(_network(depth=1, classes=WIDTH), step, steps=1)


def many_steps():
    """On a GPU, the later steps are not cut at the read, and start early."""
    _compare(_network(depth=10), _reading(lambda loss, _: loss.item()), steps=6)


def convolutions():
    def unit():
        layers = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.Softplus(), nn.MaxPool2d(3, 1, 1)
        return nn.Sequential(*layers)

    def step(model, device):
        loss = model(torch.randn(8, 8, 24, 24).to(device)).square().mean()
        seen = loss.item()
        loss.backward()
        return seen

    torch.manual_seed(0)
    _compare(nn.Sequential(*(unit() for _ in range(12))), step, steps=1, atol=2e-3)


def recurrent_layers():
    def step(model, device):
        loss = model(torch.randn(40, 128, WIDTH).to(device))[0].square().mean()
        seen = loss.item()
        loss.backward()
        return seen

    _compare(nn.LSTM(WIDTH, WIDTH, num_layers=2), step)


def autocast():
    def step(model, device):
        inputs, labels = _batch(device)
        with torch.autocast(device, torch.bfloat16):
            loss = F.cross_entropy(model(inputs), labels)
        assert loss.isfinite()
        loss.backward()

    _compare(_network(depth=20), step, atol=2e-3)


def a_step_that_fits():
    model = _network(depth=3)
    with tarry.explain() as report:
        assert _compare(model, _reading(lambda loss, _: loss.item())) <= 1
    assert "For lack of memory" not in report


CASES = case_runner.cases_in(sys.modules[__name__])

if __name__ == "__main__":
    sys.exit(case_runner.run(CASES, sys.argv[1:]))
