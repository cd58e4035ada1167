"""Optimising changes no result, however hard the data: the unfused first call and the later ones agree with the CPU."""

import math

import pytest
import tarry  # noqa: F401
import torch

INF = math.inf
SPECIAL = torch.tensor([-0.0, 0.0, 1e-42, -1e-42, 1e-20, 1.0, -3.0, 1e20, -1e20, INF, -INF])
N = 1100  # Its square is large enough never to be stored.


def assert_same(actual, expected, rtol=0.0):
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=0, equal_nan=True)
    zeros = expected == 0
    assert torch.equal(actual[zeros].signbit(), expected[zeros].signbit())


def check(program, *inputs, rtol=0.0):
    expected, moved = program(*inputs), [x.to("tarry") for x in inputs]
    for _ in range(5):
        assert_same(program(*moved).cpu(), expected, rtol)


def gradient_of_parts(x):
    leaf = torch.ones(2 * len(x), device=x.device, requires_grad=True)
    return torch.autograd.grad([leaf[: len(x)], leaf[len(x) :]], leaf, [x, -x])[0]


IDENTITIES = {
    "plus zeros": lambda x: x + torch.zeros_like(x),
    "minus negative zeros": lambda x: x - torch.full_like(x, -0.0),
    "product plus zeros": lambda x: x * -x + torch.zeros_like(x),
    "sum of one": lambda x: x[:, None].sum(1),
    "gradient of parts": gradient_of_parts,
    "exponent over a subnormal": lambda x: torch.exp(x * 0 / 1e-42),
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_identities(name):
    check(IDENTITIES[name], SPECIAL)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 2.0, 3.0, -1.0, -2.0])
def test_power_with_a_tensor_of_one_number(exponent):
    check(lambda x: x ** torch.full_like(x, exponent), SPECIAL, rtol=2e-7)


def test_small_updates_add_up_before_they_meet_a_large_number():
    index, updates = torch.zeros(10_000, dtype=torch.long), torch.full([10_000], 1e-6)
    check(lambda x, i, u: x + torch.zeros_like(x).index_add(0, i, u), torch.full([4], 100.0), index, updates, rtol=2e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_division_by_a_number_is_exact(dtype):
    x = torch.cat([SPECIAL, torch.linspace(-9, 9, 53)]).to(dtype)
    for divisor in (2, -0.25, 3, 0.1, 2.0**127, 2.0**-126, 2.0**-140, 0.0, -0.0, INF, math.nan):
        expected = x / torch.full_like(x, divisor)
        for _ in range(4):
            assert_same((x.to("tarry") / divisor).cpu(), expected)


@pytest.mark.parametrize(("dtype", "element"), [(torch.bfloat16, 1.0), (torch.float16, 32.0)], ids=str)
def test_a_half_product_rounds_only_after_its_bias(dtype, element):
    x, weight = torch.full([16, 2050], element, dtype=dtype), torch.ones(24, 2050, dtype=dtype)
    bias = torch.full([24], -2046 * element, dtype=dtype)
    expected = (2050 * element + bias.double()).to(dtype).expand(16, 24)
    x, weight, bias = (tensor.to("tarry") for tensor in (x, weight, bias))
    for _ in range(4):
        assert_same(torch.nn.functional.linear(x, weight, bias).cpu(), expected)
        assert_same(torch.baddbmm(bias, x[None], weight.T[None]).cpu(), expected[None])
        assert_same(torch.addmv(bias, weight, x[0]).cpu(), expected[0])


def test_a_sum_of_products_keeps_its_order():
    def program(large, small, ones):
        return ((small @ ones + large @ ones) - large @ ones) + small @ ones

    check(program, torch.full([64, 8], 2.0**30), torch.ones(64, 8), torch.ones(8, 64))


@pytest.mark.parametrize("count", [3, 40])
def test_sparse_updates_meet_an_infinity(count):
    def program(x, y, rows, columns):
        sparse = torch.zeros(N, N, device=x.device).index_put((rows, columns), x[:count], accumulate=True)
        is_hit = (torch.arange(N, device=x.device)[:, None] == rows[0]) & (y == y[columns[0]])
        return (sparse * torch.where(is_hit, INF, x[:, None] + y)).sum(1)

    check(program, torch.arange(1.0, N + 1), torch.arange(0.0, N), torch.arange(count) * 7, torch.arange(count) * 5)


def test_sparse_updates_cancel_large_elements():
    def program(x, y, rows, columns):
        matrix = x[:, None] * y
        return matrix.index_put((rows, columns), -matrix[rows, columns], accumulate=True).sum(1)

    y = torch.ones(N).index_fill(0, torch.tensor([5]), 2.0**40)
    check(lambda *inputs: program(*inputs)[:2], torch.ones(N), y, torch.tensor([0, 1]), torch.tensor([5, 5]))
