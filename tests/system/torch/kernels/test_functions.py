"""The float functions for which the CPU has inline code."""

import pytest
import torch


def spread(low, high):
    """Numbers of both signs, whose exponents are uniform."""
    return torch.empty(20011).uniform_(low, high).exp2() * (torch.randint(2, (20011,)) * 2 - 1)


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize(
    ("function", "exponents"),
    [
        *((function, [(-30, 60)]) for function in (torch.sin, torch.cos, torch.tan, torch.atan)),
        *((function, [(-20, 0.1)]) for function in (torch.asin, torch.acos)),
        (torch.atan2, [(-9, 9), (-9, 9)]),
        (torch.pow, [(-149, 127), (-9, 1)]),
        (torch.pow, [(-0.01, 0.01), (5, 30)]),
        (lambda x, y: x ** y.round(), [(-9, 9), (-2, 4)]),
    ],
)
def test_results_are_within_one_unit_in_the_last_place(function, exponents):
    torch.manual_seed(0)
    operands = [spread(*bounds) for bounds in exponents]
    actual, expected = function(*(x.to("tarry") for x in operands)).cpu(), function(*(x.double() for x in operands))
    torch.testing.assert_close(actual, expected.float(), rtol=2**-23, atol=2**-149, equal_nan=True)


def test_powers_that_a_float_holds_are_exact():
    base, exponent = torch.cartesian_prod(torch.arange(-11.0, 12), torch.arange(7.0)).T
    assert (base.to("tarry") ** exponent.to("tarry")).cpu().equal((base.long() ** exponent.long()).float())
