"""Decides whether a sample is right on the device, by what PyTorch's CPU gives for it."""

import contextlib
import warnings

import torch

# From best to worst. An entry's verdict is the worst of its samples'.
VERDICTS = ("lowered", "fallback", "error", "wrong")

# As (rtol, atol). PyTorch's own comparison of a device with the CPU allows float32 (1e-3, 1e-3). The rest are the
# defaults of `torch.testing.assert_close`, and integers must be equal.
_TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1e-4, 1e-5),
    torch.complex64: (1e-4, 1e-5),
    torch.float64: (1e-7, 1e-7),
}
_DRAWS = 24


class Wrong(Exception):
    pass


def judge(sample):
    """One of `VERDICTS`, or None where the CPU gives nothing to go by; and the details."""
    import tarry

    state = torch.get_rng_state()
    try:
        expected = sample.run("cpu")
    except Exception as error:
        return _judge_refusal(sample, error) if sample.is_invalid else (None, _first_line(error))
    if sample.is_invalid:
        return None, "the CPU accepts a copy of it"
    is_random = not torch.equal(state, torch.get_rng_state())
    tarry.reset_metrics()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "tarry ")
            actual = sample.run("tarry")
        _compare_metadata(actual, expected)
        if is_random:
            _compare_distributions(sample)
        else:
            _compare_values(sample, actual, expected)
        _compare_strides(actual, expected)
    except Wrong as error:
        return "wrong", str(error)
    except Exception as error:
        _forget_faults()
        return "error", _first_line(error)
    if fallbacks := tarry.metrics()["fallbacks"]:
        return "fallback", " ".join([*sorted(fallbacks), *(f"({warning.message})" for warning in caught)])
    return "lowered", ""


def _judge_refusal(sample, cpu_error):
    try:
        sample.run("tarry")
    except Exception as error:
        _forget_faults()
        if isinstance(error, type(cpu_error)):
            return "lowered", ""
        return "wrong", f"{_first_line(error)} was raised, but the CPU raises {_first_line(cpu_error)}"
    return "wrong", f"nothing was raised, but the CPU raises {_first_line(cpu_error)}"


def _forget_faults():
    """Discards pending device errors, for which the next sample would be blamed."""
    import tarry

    with contextlib.suppress(Exception):
        tarry.sync(wait=True)


def _first_line(error):
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"


def _describe(leaf):
    return (leaf.dtype, tuple(leaf.shape)) if isinstance(leaf, torch.Tensor) else type(leaf)


def _compare_metadata(actual, expected):
    for name in actual | expected:
        if _describe(actual.get(name)) != _describe(expected.get(name)):
            raise Wrong(f"{name} is {_describe(actual.get(name))}, not {_describe(expected.get(name))}")


def _strides(leaf):
    """The strides that decide which calls of `view` succeed, with gaps closed as a copy to the host closes them."""
    if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided or not leaf.numel():
        return None
    return [stride for size, stride in zip(leaf.shape, torch.empty_like(leaf).stride(), strict=True) if size > 1]


def _compare_strides(actual, expected):
    for name, want in expected.items():
        if name.startswith("result") and _strides(actual[name]) != _strides(want):
            raise Wrong(f"{name} has the strides {actual[name].stride()}, not {want.stride()}")


def _compare_values(sample, actual, expected):
    for name, want in expected.items():
        rtol, atol = _TOLERANCES.get(getattr(want, "dtype", None), (None, None))
        if rtol and want.layout == torch.strided and torch.allclose(actual[name], want, rtol, atol, equal_nan=True):
            continue
        try:
            torch.testing.assert_close(actual[name], want, rtol=rtol, atol=atol, equal_nan=True)
        except AssertionError as error:
            if not (rtol and _is_as_accurate(sample, name, actual[name], want)):
                raise Wrong(f"{name}: {' '.join(str(error).split())}") from None


def _is_as_accurate(sample, name, got, want):
    """Sums in another order round differently. As in PyTorch's tests of its decompositions, float64 then arbitrates.

    The device may stray from it by the tolerance, and four times as far as the CPU's worst element does.
    """
    try:
        exact = sample.run("cpu", precise=True)[name]
    except Exception:
        return False
    rtol, atol = _TOLERANCES[want.dtype]
    slack = 4 * (want - exact).abs().nan_to_num(0, 0, 0).max().item()
    agrees = torch.isclose(got, want, rtol, atol, equal_nan=True)
    return bool((agrees | torch.isclose(got.to(exact.dtype), exact, rtol, atol + slack, equal_nan=True)).all())


def _compare_distributions(sample):
    """Draws are independent even where the elements of one are not, so each gives one observation of each moment."""
    torch.default_generator.manual_seed(0)
    torch.tarry.manual_seed(0)
    runs = [sample.run(device) for device in ("cpu", "tarry") for _ in range(_DRAWS)]
    for name, first in runs[0].items():
        if not isinstance(first, torch.Tensor) or not first.numel():
            continue
        draws = torch.stack([run[name].flatten().double() for run in runs]).nan_to_num(1e30, 1e30, -1e30)
        centred = draws - draws[:_DRAWS].median()
        bounded = (centred / (centred[:_DRAWS].abs().quantile(0.9) + 0.01)).tanh()  # Cauchy's has no moments.
        for power in (1, 2):
            want, got = (bounded**power).mean(1).split(_DRAWS)
            standard_error = ((want.var() + got.var()) / _DRAWS).sqrt()
            if (want.mean() - got.mean()).abs() > 6 * standard_error + 0.01:
                raise Wrong(f"{name}: moment {power} is {got.mean():.3f}, not {want.mean():.3f}")
