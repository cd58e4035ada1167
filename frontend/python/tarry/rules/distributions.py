"""Random tensors from distributions other than the uniform and the normal.

A graph has no loop, so rejection sampling makes a fixed number of attempts at once, and takes the first that succeeds.
"""

from __future__ import annotations

import math

import torch

from tarry.lowering import (
    Value,
    apply,
    aten,
    gather,
    iota,
    positions,
    require,
    require_all,
    rule,
    where,
    widen,
    write,
)
from tarry.rules.sampling import fill_uniform, normal, uniform

# A Poisson or binomial draw with a mean below 10 exceeds this less often than once in 10^15.
_LARGEST_SMALL_COUNT = 48


def _open_uniform(x: Value) -> Value:
    """A uniform draw from (0, 1) for each element of `x`."""
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    return uniform(x.shape, dtype).maximum(torch.finfo(dtype).eps / 4)


@rule(aten.exponential_)
def fill_exponential(x: Value, rate: float, _: None) -> Value:
    require(rate > 0 and x.dtype.is_floating_point, "the rate is not positive")
    return -_open_uniform(x).log() / rate


@rule(aten.cauchy_)
def fill_cauchy(x: Value, median: float, scale: float, _: None) -> Value:
    require(scale > 0 and x.dtype.is_floating_point, "the scale is not positive")
    return apply("tan", (_open_uniform(x) - 0.5) * math.pi) * scale + median


@rule(aten.log_normal_)
def fill_log_normal(x: Value, mean: float, deviation: float, _: None) -> Value:
    require(deviation > 0, "the deviation is not positive")
    return (normal(x.shape, x.dtype) * deviation + mean).exp()


@rule(aten.geometric_)
def fill_geometric(x: Value, probability: float, _: None) -> Value:
    require(0 < probability < 1, "the probability is out of range")
    draw = _open_uniform(x)
    return apply("ceil", draw.log() / (draw * 0 - probability).log1p())


@rule(aten.rrelu_with_noise, aten.rrelu_with_noise_)
def rrelu(x: Value, noise: Value, low: float, high: float, training: bool, _: None) -> Value:
    x = widen(x)
    if not training:
        return where(x > 0, x, x * ((low + high) / 2))
    slope = where(x <= 0, fill_uniform(x, low, high, None), 1)
    write(noise, slope)
    return x * slope


def _first_accepted(candidates: Value, accepted: Value) -> Value:
    shape = candidates.shape[:-1]
    first = where(accepted, positions(accepted.shape, -1), accepted.shape[-1]).reduce("min", -1)
    return gather(candidates, [*range(len(shape)), first], shape)


def _gamma(concentration: Value) -> Value:
    """Gamma draws by Marsaglia and Tsang's method, in float64. An attempt fails less than one time in 20."""
    alpha, attempts = concentration.to(torch.float64), [*concentration.shape, 8]
    d = where(alpha < 1, alpha + 1, alpha).unsqueeze(-1) - 1 / 3
    z = normal(attempts, torch.float64)
    root = 1 + z * (9 * d).rsqrt()
    v = root * root * root
    accepted = uniform(attempts, torch.float64).log() < 0.5 * z * z + d * (1 - v + v.log())
    return _first_accepted(d * abs(v), accepted) * where(alpha < 1, apply("pow", _open_uniform(alpha), 1 / alpha), 1)


@rule(aten._standard_gamma, meta=False)
def gamma(concentration: Value, _: None) -> Value:
    return _gamma(concentration).maximum(torch.finfo(concentration.dtype).tiny).to(concentration.dtype)


@rule(aten._sample_dirichlet, meta=False)
def dirichlet(concentration: Value, _: None) -> Value:
    draws, limits = _gamma(concentration).maximum(torch.finfo(torch.float64).tiny), torch.finfo(concentration.dtype)
    shares = draws / draws.sum(-1, keepdim=True)
    return shares.maximum(limits.tiny).minimum(1 - limits.eps / 2).to(concentration.dtype)


def _log_factorial(x: Value) -> Value:
    return apply("lgamma", x + 1)


def _by_inversion(log_masses: Value) -> Value:
    draw = uniform([*log_masses.shape[:-1], 1], torch.float64)
    return (log_masses.exp().scan("add", -1) <= draw).to(torch.float64).sum(-1)


def _transformed_draws(a: Value, b: Value, centre: Value) -> tuple[Value, Value]:
    """Candidates and heights for Hörmann's transformed rejection. An attempt fails less than one time in 3."""
    attempts = [*centre.shape[:-1], 20]
    u = uniform(attempts, torch.float64) - 0.5
    room = 0.5 - abs(u)
    return ((2 * a / room + b) * u + centre).floor(), uniform(attempts, torch.float64) / (a / (room * room) + b)


@rule(aten.poisson)
def poisson(rates: Value, _: None) -> Value:
    rate = rates.to(torch.float64).unsqueeze(-1)

    def log_mass(k: Value) -> Value:
        return where(k == 0, 0, k * rate.log()) - rate - _log_factorial(k)

    b = 0.931 + 2.53 * rate.sqrt()
    k, height = _transformed_draws(0.02483 * b - 0.059, b, rate + 0.43)
    large = _first_accepted(k, (k >= 0) & ((height * (1.1239 + 1.1328 / (b - 3.4))).log() <= log_mass(k)))
    small = _by_inversion(log_mass(iota([_LARGEST_SMALL_COUNT]).to(torch.float64)))
    require_all(rates >= 0, "a Poisson rate is negative or NaN")
    return where(rates < 10, small, large).to(torch.int64)


@rule(aten.binomial, meta=False)
def binomial(trials: Value, probability: Value, _: None) -> Value:
    require(trials.dtype == probability.dtype and trials.dtype.is_floating_point, "dtypes do not match")
    n, chance = (x.to(torch.float64).broadcast_to(trials.shape).unsqueeze(-1) for x in (trials, probability))
    p = chance.minimum(1 - chance)

    def log_mass(k: Value) -> Value:
        ways = _log_factorial(n) - _log_factorial(k) - _log_factorial(n - k)
        return where(k <= n, ways + where(k == 0, 0, k * p.log()) + (n - k) * (-p).log1p(), -math.inf)

    deviation = (n * p * (1 - p)).sqrt()
    b = 1.15 + 2.53 * deviation
    k, height = _transformed_draws(0.0248 * b + 0.01 * p - 0.0873, b, n * p + 0.5)
    under = (height * (2.83 + 5.1 / b) * deviation).log() <= log_mass(k) - log_mass(((n + 1) * p).floor())
    large = _first_accepted(k, (k >= 0) & under).unsqueeze(-1)
    small = _by_inversion(log_mass(iota([_LARGEST_SMALL_COUNT]).to(torch.float64))).unsqueeze(-1)
    rarer = where(n * p < 10, small.minimum(n), large)
    return where(chance > 0.5, n - rarer, rarer).squeeze(-1).to(trials.dtype)
