"""Each sampler's whole distribution against the CPU's. op_db leaves several out, and draws too few from the rest."""

import pytest
import torch

COUNT = 50_000
# Kolmogorov and Smirnov: two samples of one distribution lie further apart than this once in 10,000 times.
LARGEST_GAP = 2.23 * (2 / COUNT) ** 0.5

SAMPLERS = {
    "exponential": lambda ones: ones.exponential_(3),
    "cauchy": lambda ones: ones.cauchy_(1, 2),
    "log-normal": lambda ones: ones.log_normal_(0.5, 0.7),
    "geometric": lambda ones: ones.geometric_(0.2),
    "multinomial": lambda ones: (ones[:5].cumsum(0) % 3).multinomial(COUNT, replacement=True),
    "dirichlet": lambda ones: torch._sample_dirichlet(torch.stack([ones * 0.4, ones * 3], 1))[:, 0],
    **{f"gamma {a}": lambda ones, a=a: torch._standard_gamma(ones * a) for a in (0.2, 1.0, 30.0)},
    # These two change method at a mean of 10.
    **{f"poisson {rate}": lambda ones, rate=rate: torch.poisson(ones * rate) for rate in (0.0, 0.7, 9.9, 10.0, 4e3)},
    **{
        f"binomial {n} {p}": lambda ones, n=n, p=p: torch.binomial(ones * n, ones * p)
        for n, p in ((7.0, 0.3), (7.0, 1.0), (21.0, 0.5), (1e3, 0.995), (1e3, 0.8))
    },
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_draws_follow_the_cpus_distribution(name, no_fallbacks):
    torch.manual_seed(0)
    samples = [SAMPLERS[name](torch.ones(COUNT, device=device)).cpu().sort()[0] for device in ("cpu", "tarry")]
    expected, actual = (torch.searchsorted(sample, torch.cat(samples), right=True) / COUNT for sample in samples)
    assert (actual - expected).abs().max() < LARGEST_GAP
