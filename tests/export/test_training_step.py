"""An exported training step learns as PyTorch does."""

import copy
import re
import types
from functools import partial

import numpy
import pytest
import tarry
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.testing import assert_close


class Squashed(optim.Optimizer):
    """A user's own, whose state starts from its parameters and is assigned rather than updated."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state.setdefault("average", parameter * 0.5)
            state["average"] = 0.9 * state["average"] + parameter.grad
            parameter.sub_(state["average"].tanh(), alpha=self.param_groups[0]["lr"])


class Run:
    def __init__(self, make_optimizer, device="cpu", norm=False):
        torch.manual_seed(0)
        layers = [nn.Linear(6, 8, bias=not norm), *[nn.BatchNorm1d(8)] * norm, nn.Tanh(), nn.Linear(8, 3)]
        self.model = nn.Sequential(*layers).to(device)
        self.optimizer = make_optimizer(self.model.parameters())
        self.batches = list(zip(torch.randn(5, 7, 6).to(device), torch.randint(3, (5, 7)).to(device), strict=True))

    def step(self, x, y):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(x), y)
        loss.backward()
        self.optimizer.step()
        return loss

    def state(self):
        state = {name: tensor.cpu() for name, tensor in self.model.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            state |= {f"optimizer.{name}.{k}": v.cpu() for k, v in self.optimizer.state.get(parameter, {}).items()}
        return copy.deepcopy(state)


def assert_learns_alike(loaded, run, batches):
    for batch in batches:
        assert_close(loaded(*batch), run.step(*batch), rtol=1e-4, atol=1e-5)
    state = loaded.state_dict()
    state.pop("optimizer.lr", None)
    assert_close(state, run.state(), rtol=1e-4, atol=1e-5)


OPTIMIZERS = {
    "SGD": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
    "Adam": partial(optim.Adam, lr=0.05),
    "own": Squashed,
    "NAdam": partial(optim.NAdam, lr=0.05),
}
MORE_OPTIMIZERS = {
    "plain SGD": partial(optim.SGD, lr=0.1),
    "AdamW": partial(optim.AdamW, lr=0.05, amsgrad=True, foreach=False),
    "Adagrad": partial(optim.Adagrad, lr=0.1, lr_decay=0.1, initial_accumulator_value=0.2),
    **{name: getattr(optim, name) for name in ("Adadelta", "Adamax", "ASGD", "RAdam", "RMSprop", "Rprop")},
}


@pytest.mark.parametrize(
    "name", [*OPTIMIZERS, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE_OPTIMIZERS)]
)
def test_a_fresh_optimizer(exported, name):
    run = Run((OPTIMIZERS | MORE_OPTIMIZERS)[name])
    assert_learns_alike(exported(run.step, run.batches[0]), run, run.batches)


@pytest.mark.parametrize("device", ["cpu", "tarry"])
def test_export_goes_on_from_the_present_step_and_changes_nothing(exported, device):
    run = Run(OPTIMIZERS["Adam"], device, norm=True)
    for batch in run.batches[:2]:
        run.step(*batch)

    def observe():
        tensors = [t for p in run.model.parameters() for t in (p, p.grad, *run.optimizer.state[p].values())]
        options = copy.deepcopy(run.optimizer.state_dict()["param_groups"])
        return [(id(t), t.device, t.data_ptr(), t._version, t.tolist()) for t in tensors], options

    before, state = observe(), run.state()
    loaded = exported(run.step, run.batches[0])
    assert observe() == before
    assert_close(run.state(), state, rtol=0, atol=0)
    assert_learns_alike(loaded, run, run.batches[2:])


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
def test_several_devices_reduce_their_gradients(path, command, target):
    run = Run(OPTIMIZERS["Adam"], norm=True)
    x, y = run.batches[0]
    tarry.export(run.step, (x, y), path, target, devices=3)
    report = command("tarry", "inspect", path)
    assert "3 devices" in report and "all_reduce" in report and re.search(r"x: f32\[7, 6\].*split along 0", report)
    if target == "cpu":
        return assert_learns_alike(tarry.load(path), run, run.batches)

    numpy.save(path.parent / "x.npy", x)
    numpy.save(path.parent / "y.npy", y)
    arguments = ("tarry-run", path, "--input", "x.npy", "--input", "y.npy", "--steps", "3", "--get", "0.weight=w.npy")
    assert "3 GPUs are needed; there are 2" in command(*arguments, gpus=2, status=1)
    command(*arguments, gpus=3)
    for _ in range(3):
        run.step(x, y)
    assert_close(torch.from_numpy(numpy.load(path.parent / "w.npy")), run.model[0].weight, rtol=1e-4, atol=1e-5)


def test_a_hint_cannot_move_the_state(exported):
    state = torch.zeros(6, 2)
    loaded = exported(lambda x: state.add_(tarry.shard(x, 0)).sum(), torch.zeros(6, 2), target="cpu", devices=2)
    assert [loaded(torch.ones(6, 2)).item() for _ in range(3)] == [12, 24, 36]


def test_a_scheduler_outside_sets_the_learning_rate(exported):
    run = Run(OPTIMIZERS["Adam"])
    scheduler = optim.lr_scheduler.ExponentialLR(run.optimizer, 0.5)
    with pytest.warns(UserWarning, match="scheduler is not exported"):
        loaded = exported(run.step, run.batches[0])
    for batch in run.batches:
        assert_learns_alike(loaded, run, [batch])
        scheduler.step()
        loaded.load_state_dict({"optimizer.lr": torch.tensor(scheduler.get_last_lr()[0], dtype=torch.float64)})


def test_a_bad_label_costs_no_state_and_a_saved_file_goes_on(exported, path):
    run = Run(OPTIMIZERS["Adam"])
    loaded = exported(run.step, run.batches[0])
    assert_learns_alike(loaded, run, run.batches[:1])
    with pytest.raises(IndexError, match=r"9 is out of range.* at .*test_training_step\.py:\d+"):
        loaded(run.batches[0][0], torch.full((7,), 9))
    assert_learns_alike(loaded, run, run.batches[1:3])
    loaded.save(path)
    assert_learns_alike(tarry.load(path), run, run.batches[3:])


@pytest.mark.parametrize("clear", ["after", "with zeros", "never"])
def test_ways_of_clearing_gradients(exported, clear):
    run = Run(OPTIMIZERS["SGD"])
    # A module of Python's is not searched, so the model and the optimizer are found only once they are used.
    hidden = types.ModuleType("hidden")
    hidden.run = run

    def step(x, y):
        model, optimizer = hidden.run.model, hidden.run.optimizer
        loss = F.cross_entropy(model(x), y)
        if clear == "with zeros":
            optimizer.zero_grad(set_to_none=False)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        if clear == "after":
            optimizer.zero_grad()
        return loss.detach().cpu()

    loaded = exported(step, run.batches[0])
    assert not run.optimizer.state and all(p.grad is None and p.is_cpu for p in run.model.parameters())
    assert_close([loaded(*b) for b in run.batches], [step(*b) for b in run.batches], rtol=1e-4, atol=1e-5)
