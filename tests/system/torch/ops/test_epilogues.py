"""What a CPU's matmul does to its own result: the bias, the residual and the activation."""

import functools

import pytest
import tarry
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.usefixtures("on_cpu", "no_fallbacks")

ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "clamp_max": lambda x: x.clamp(max=0.5),
    "leaky_relu": functools.partial(F.leaky_relu, negative_slope=0.3),
    "hardswish": F.hardswish,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "tanh_gelu": functools.partial(F.gelu, approximate="tanh"),
}


def optimised(function, *operands):
    """The result once the graph has been optimised, and the profile's rows for that step."""
    operands = [x.to("tarry") for x in operands]
    for _ in range(12):
        result = function(*operands)
        tarry.sync(wait=True)
    with tarry.profile() as profile:
        result = function(*operands)
        tarry.sync(wait=True)
    return result.cpu(), profile.rows


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_product_applies_the_whole_epilogue(name):
    def layer(x, weight, bias, residual):
        return ACTIVATIONS[name](F.linear(x, weight, bias) + residual)

    operands = torch.randn(3, 13, 29), torch.randn(43, 29), torch.randn(43), torch.randn(3, 13, 43)
    operands[3][0, 0, 0] = torch.nan
    result, rows = optimised(layer, *operands)
    torch.testing.assert_close(result, layer(*operands), equal_nan=True, rtol=1e-5, atol=1e-5)
    assert not [row for row in rows if row.kind == "kernel" and row.bytes >= result.nbytes]


def test_a_value_inside_the_activation_can_still_be_read():
    def layer(x, weight, bias):
        power = (-F.linear(x, weight, bias)).exp()
        return torch.stack([power, 1 / (1 + power)])

    operands = torch.randn(9, 11), torch.randn(17, 11) / 4, torch.randn(17)
    torch.testing.assert_close(optimised(layer, *operands)[0], layer(*operands))


def test_a_changing_bound_is_followed():
    x, weight = torch.randn(9, 11), torch.randn(17, 11)
    there = x.to("tarry"), weight.to("tarry")
    for step in range(12):
        actual = F.hardtanh(F.linear(*there), -step / 4, 1 + step)
        torch.testing.assert_close(actual.cpu(), F.hardtanh(F.linear(x, weight), -step / 4, 1 + step))


def test_a_matrix_that_many_products_share_is_packed():
    def recur(state, weight):
        for _ in range(4):
            state = F.linear(state, weight).tanh()
        return state

    operands = torch.randn(7, 37), torch.randn(37, 37) / 6
    result, rows = optimised(recur, *operands)
    torch.testing.assert_close(result, recur(*operands))
    assert sum(row.calls for row in rows if "packed" in row.shapes) == 4


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_bfloat16_weight_is_read_in_place(rows, transposed):
    x, weight = torch.randn(rows, 131).bfloat16(), torch.randn(131, 131).bfloat16()
    result, steps = optimised(F.linear if transposed else torch.mm, x, weight)
    exact = x.double() @ (weight.T if transposed else weight).double()
    torch.testing.assert_close(result, exact.bfloat16())
    assert not [row for row in steps if row.kind == "kernel"]
