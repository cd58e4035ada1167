"""What a file would freeze is refused, with the line that is marked "here"."""

import inspect
import itertools
import random
import time

import numpy as np
import pytest
import tarry
import torch
from tarry._export import reachable
from torch import nn, optim

CASES = {}
calls = 0


def case(reason):
    """The function gets a model and returns what to export."""

    def add(make):
        CASES[make.__name__] = make, reason
        return make

    return add


def training(model, optimizer):
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    return step


@case("reads back a value that depends on the input 'x'")
def item(model):
    return lambda x: model(x).sum().item()  # here


@case("reads back a value that depends on the input 'x'")
def branch_whose_error_is_caught(model):
    def function(x):
        try:
            return x if x.numpy().sum() > 0 else -x  # here
        except RuntimeError:
            return x

    return function


@case("reads back a value that depends on the input 'x'")
def shape_that_depends_on_data(model):
    return lambda x: model(x).nonzero()  # here


@case("where aten::_?linalg_.* falls back")
def factorisation(model):
    return lambda x: torch.linalg.ldl_factor_ex(model(x).T @ model(x))  # here


@case("depends on 'count', which each call changes")
def branch_on_state(model):
    count = torch.tensor(0)

    def function(x):
        y = x * 2 if count < 100 else x  # here
        count.add_(1)
        return y

    return function


@case("reads back a random value")
def branch_on_a_draw(model):
    return lambda x: model(x) if torch.rand(()) < 0.99 else x  # here


@case("changes the number 'calls' on the host")
def global_count(model):
    def function(x):
        global calls
        calls += 1  # here
        return model(x) if calls % 100 else x

    return function


@case("changes the number 'steps' on the host")
def count_in_a_module(model):
    class WarmUp(nn.Module):
        steps = 0

        def forward(self, x):
            y = model(x) * min(self.steps // 100, 1)
            self.steps += 1  # here
            return y

    return WarmUp()


@case("a second call gives another number to aten::mul")
def hidden_count(model):
    counter = itertools.count(2)
    return lambda x: model(x) * next(counter)  # here


@case("a second call takes another slice")
def moving_slice(model):
    counter, data = itertools.count(), torch.randn(9, 4)
    return lambda x: x + data[next(counter)]  # here


@case("a second call takes other data from the host")
def clock(model):
    return lambda x: x + torch.tensor([time.monotonic_ns()])  # here


@case("a second call uses another tensor")
def batches_from_an_iterator(model):
    batches = iter([torch.randn(4).to("tarry") for _ in range(5)])
    return lambda x: x + next(batches)  # here


@case("draws from Python's random generator")
def python_draw(model):
    return lambda x: model(x) if random.random() < 2 else x  # here


@case("draws from NumPy's random generator")
def numpy_draw(model):
    return lambda x: model(x) if np.random.rand() < 2 else x  # here


@case("generator of another device")
def cpu_generator(model):
    generator = torch.Generator()
    return lambda x: x + torch.rand(4, generator=generator)  # here


@case("StepLR counts its steps on the host")
def scheduler(model):
    optimizer = optim.Adam(model.parameters())
    step, schedule = training(model, optimizer), optim.lr_scheduler.StepLR(optimizer, 100)

    def function(x):
        step(x)
        schedule.step()  # here

    return function


@case("StepLR counts its steps on the host")
def scheduler_behind_a_builtin(model):
    optimizer = optim.SGD(model.parameters())
    step, ticks = training(model, optimizer), iter(optim.lr_scheduler.StepLR(optimizer, 100).step, 0)

    def function(x):
        step(x)
        next(ticks)  # here

    return function


@case("aten::random.* needs PyTorch to draw its random numbers")
def random_fallback(model):
    return lambda x: x + torch.randint(-(2**62), 2**62, [1])  # here


@case("SGD does not dampen its first step")
def dampening(model):
    optimizer = optim.SGD(model.parameters(), momentum=0.9, dampening=0.5)

    def function(x):
        model(x).sum().backward()
        optimizer.step()  # here

    return function


@case("starts its 'first' from what the first step computes")
def state_from_the_first_gradient(model):
    class Anchored(optim.Optimizer):
        def step(self):
            self.state[model.bias].setdefault("first", model.weight.grad.clone())  # here

    return training(model, Anchored(model.parameters(), {}))


@case("must exist before the export")
def state_that_the_first_call_creates(model):
    model.last = None

    def function(x):
        model.last = model(x) if model.last is None else model.last + x  # here
        return model.last

    return function


@case("writes to a NumPy array")
def write_to_an_array(model):
    total = np.zeros((4, 4), "f4")
    return lambda x: torch.from_numpy(total).add_(x)  # here


@case("give it cycle_momentum=False")
def cycled_momentum(model):
    optimizer = optim.Adam(model.parameters())
    optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10)
    return lambda x: optimizer.step()  # here


@case("writes to the input 'x'")
def write_to_an_input(model):
    return lambda x: model(x[1:].relu_())  # here


@pytest.mark.parametrize("name", CASES)
def test_refusal_names_its_line_and_changes_nothing(name, path):
    make, reason = CASES[name]
    lines, first = inspect.getsourcelines(make)
    line = first + next(i for i, text in enumerate(lines) if text.endswith("# here\n"))
    model, x = nn.Linear(4, 4), torch.randn(4, 4)
    function, expected, generator = make(model), model(x), random.getstate()
    path.write_text("earlier")
    with pytest.raises(RuntimeError, match=rf"cannot export \S*test_refusals\.py:{line}\b.*{reason}"):
        tarry.export(function, x, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]
    assert model(x).equal(expected) and model.weight.grad is None and calls == 0 and random.getstate() == generator
    assert (x.to("tarry") + 1).cpu().equal(x + 1)


def test_a_count_is_found_in_an_installed_package(path, monkeypatch):
    class Trainer:
        steps = 0

        def step(self, x):
            self.steps += 1
            return x if self.steps % 10 else -x

    monkeypatch.setattr(reachable, "_LIBRARIES", ("/",))
    trainer = Trainer()
    with pytest.raises(RuntimeError, match=r"test_refusals\.py:\d+: each call changes the number 'steps'"):
        tarry.export(trainer.step, torch.ones(1), path)
    assert trainer.steps == 0


def test_a_tensor_that_escapes_has_no_value(path):
    escaped = set()
    tarry.export(lambda x: escaped.add(x + 1), torch.ones(2), path)
    with pytest.raises(RuntimeError, match="exported, not run"):
        (escaped.pop() * 2).cpu()
    tarry.sync(wait=True)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((torch.ones(1),), {"target": "cuda:sm_42"}, "no target 'cuda:sm_42'.*x86-64-v3.*cuda:sm_90"),
        ((torch.ones(1),), {"target": "x86-64-v2+avx512bf16"}, "no target"),
        ((torch.ones(1),), {"devices": 0}, "devices must be a positive number"),
        ((torch.ones(1),), {"devices": 1000}, "from 1 to 256"),
        ((torch.ones(1, dtype=torch.uint16),), {}, "cannot export 'x'.*uint16"),
        ((object(),), {}, "cannot export 'x', which is a object"),
    ],
)
def test_bad_requests(path, arguments, options, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        tarry.export(lambda x: x, arguments, path, **options)
    assert not path.exists()


def test_only_a_regular_file_is_replaced(tmp_path):
    with pytest.raises(RuntimeError, match=r"cannot write .*: it is not a regular file"):
        tarry.export(torch.neg, torch.ones(1), tmp_path)
    with pytest.raises(RuntimeError, match=r"cannot write .*: No such file or directory"):
        tarry.export(torch.neg, torch.ones(1), tmp_path / "missing/model.tarry")
