"""A value that PyTorch's CPU refuses raises the same kind of error here, even once a template has been traced."""

import contextlib
import math

import pytest
import tarry
import torch
import torch.nn.functional as F
from agreement import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore:tarry runs")


def bce_gradient(t, label):
    """Nothing reads the loss."""
    x = t([0.3, 0.6]).requires_grad_()
    F.binary_cross_entropy(x, t([1.0, label])).backward()
    return x.grad


def int8(t):
    return t([1, 2]).to(torch.int8)


# Each takes a maker of tensors and a value. A valid value follows, and then invalid ones.
CASES = {
    "bce_input": (lambda t, v: F.binary_cross_entropy(t([0.5, v]), t([0.0, 1.0])), 1.0, -0.1, 1.1, math.nan),
    "bce_target": (lambda t, v: F.binary_cross_entropy(t([0.5, 0.2]), t([0.0, v]), reduction="none"), 0.5, -1.0, 2.0),
    "bce_gradient": (bce_gradient, 0.0, -1.0),
    "bernoulli": (lambda t, v: torch.bernoulli(t([0.5, v])), 1.0, 2.0, -0.5, math.nan),
    "bernoulli_in_place": (lambda t, v: t([0, 0]).bernoulli_(t([0.5, v])), 0.0, 2.0),
    "multinomial": (lambda t, v: torch.multinomial(t([0.0, v]), 1), 1.0, 0.0, -1.0, math.inf),
    "poisson": (lambda t, v: torch.poisson(t([1.0, v])), 0.0, -1.0),
    "normal": (lambda t, v: torch.normal(t([1.0, 2.0]), t([1.0, v])), 0.0, -1.0, math.nan),
    "normal_of_a_number": (lambda t, v: torch.normal(0.0, t([1.0, v])), 1.0, -1.0),
    "normal_with_a_number": (lambda t, v: torch.normal(t([1.0, 2.0]), v), 1.0, -1.0),
    "uniform": (lambda t, v: t([0.0]).uniform_(0.0, v), 1.0, -1.0, 1e39, math.inf),
    "floor_divide": (lambda t, v: t([4, 5]) // t([2, v]), 1, 0),
    "remainder": (lambda t, v: 7 % t([2, v]), 1, 0),
    "fmod_in_place": (lambda t, v: t([4, 5]).fmod_(t(v)), 1, 0),
    "truncating_divide": (lambda t, v: t([4, 5]).div(torch.tensor(v), rounding_mode="trunc"), 1, 0),
    "wrapped_divisor": (lambda t, v: int8(t) // v, 3, 256),
    "integer_power": (lambda t, v: t([4, 5]) ** v, 4, -1),
    "one_hot": (lambda t, v: F.one_hot(t([0, v]), 3), 2, 3, -1),
    "gather": (lambda t, v: t([1.0, 2.0]).gather(0, t([0, v])), 1, 2),
    "class_index": (lambda t, v: F.cross_entropy(t([[1.0, 2.0]]), t([v])), 1, 2, -1),
    "margin_class": (lambda t, v: F.multi_margin_loss(t([[1.0, 2.0]]), t([v])), 1, 2, -1),
    "first_offset": (lambda t, v: F.embedding_bag(t([0, 1, 0]), t([[1.0], [2.0]]), t([v, 2])), 0, 1),
    "last_offset": (lambda t, v: F.embedding_bag(t([0, 1, 0]), t([[1.0], [2.0]]), t([0, v])), 3, 4),
    "repeats": (lambda t, v: t([1.0, 2.0]).repeat_interleave(t([2, v])), 1, -1),
    "quantile": (lambda t, v: t([1.0, 2.0]).quantile(t([0.5, v])), 1.0, -0.2, 1.2),
    "nanquantile": (lambda t, v: t([1.0, 2.0]).nanquantile(t([0.5, v])), 1.0, -0.2, math.nan),
    "alpha": (lambda t, v: int8(t).add_(int8(t), alpha=v), 3, 300),
    "float_alpha": (lambda t, v: t([1.0]).sub(t([1.0]), alpha=v), 3.0, 1e39),
    "bound": (lambda t, v: int8(t).clamp(max=v), 3, -300),
    "padding": (lambda t, v: F.pad(t([1.0]).half(), (1, 1), value=v), 3.0, -1e9),
    "scattered_number": (lambda t, v: int8(t).scatter(0, t([0]), v), 3, 300),
    "fill_value": (lambda t, v: t([1.0]).half().masked_fill_(t([True]), t(v)), -math.inf, -1e9),
    "assertion": (lambda t, v: torch._assert_async(t(v)) or t(1), 1, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_an_invalid_value_raises_what_the_cpu_raises(name):
    call, valid, *invalid = CASES[name]

    def run(device, value):
        call(lambda data: torch.tensor(data, device=device), value).tolist()

    run("tarry", valid)
    for value in invalid:
        with pytest.raises((RuntimeError, IndexError)) as expected:
            run("cpu", value)
        with pytest.raises(expected.type):
            run("tarry", value)
        with contextlib.suppress(expected.type):
            tarry.sync(wait=True)


def test_a_bad_probability_is_no_index_error_and_names_its_line():
    drawn = torch.bernoulli(torch.tensor([2.0], device="tarry"))
    with pytest.raises(RuntimeError, match=r"between 0 and 1.*test_invalid_values\.py:\d+") as caught:
        drawn.tolist()
    assert caught.type is RuntimeError


@pytest.mark.parametrize(
    "write",
    [
        lambda x, i: x.add_(x.t()),
        lambda x, i: x[1:].copy_(x[:-1]),
        lambda x, i: x.sub_(x[0]),
        lambda x, i: torch.sin(x[:2], out=x[1:]),
        lambda x, i: x[:1].expand(3, 3).mul_(2),
        lambda x, i: torch.add(x, 1, out=x[:1].expand(3, 3)),
        lambda x, i: torch._foreach_add_([x], [x.t()]),
        lambda x, i: x.index_add_(0, i, x),
        lambda x, i: x.index_put_((i,), x),
        lambda x, i: x.scatter_(0, i.expand(3, 3), x),
        lambda x, i: torch.index_select(x, 0, i, out=x),
        lambda x, i: torch.gather(x, 0, i.expand(3, 3), out=x),
        lambda x, i: torch.cat([x[1:], x[:1]], out=x),
    ],
)
def test_a_write_over_another_argument_raises_and_changes_nothing(write):
    for device in ("cpu", "tarry"):
        x = torch.arange(9.0).view(3, 3).to(device)
        with pytest.raises(RuntimeError, match="single memory location"):
            write(x, torch.tensor([2, 0, 1], device=device))
        assert x.flatten().tolist() == list(range(9))


@pytest.mark.usefixtures("no_fallbacks")
def test_the_overlaps_that_the_cpu_allows_are_compiled():
    def program(device):
        x = torch.arange(9.0).view(3, 3).to(device)
        x.add_(x)[0].mul_(x[1])
        x[:, 0] -= x[:, 1]
        torch.cumsum(x, 0, out=x)
        x[1].fill_(x[1, 2])
        return x.masked_fill_(x > 50, x[0, 0])

    assert_agrees(program)
