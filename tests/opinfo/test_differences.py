"""Where exceptions.py says that the CPU is the less accurate, an independent reference holds the device to account."""

import math

import mpmath
import pytest
import torch

pytestmark = pytest.mark.usefixtures("no_fallbacks")


@pytest.mark.parametrize("order", [0, 1])
def test_bessel_functions_have_double_precision(order):
    x = torch.tensor([n / 2 for n in range(-80, 81)] + [2**31 - 1], dtype=torch.float64)
    values = getattr(torch.special, f"bessel_j{order}")(x.to("tarry"))
    assert values.tolist() == pytest.approx([float(mpmath.besselj(order, at)) for at in x.tolist()], rel=0, abs=1e-11)


def test_zeta_is_zero_where_every_term_is():
    s, q = torch.tensor([[2, math.inf, 2], [math.inf, 2, 1]], device="tarry")
    assert torch.special.zeta(s, q).tolist() == pytest.approx([0, 0, math.pi**2 / 6])


def test_chebyshev_polynomials_overflow_to_infinity():
    x = torch.tensor([100, -100, math.inf], device="tarry")
    assert torch.special.chebyshev_polynomial_t(x, 101).tolist() == [math.inf, -math.inf, math.inf]
