"""Sorts, scans and masks, at sizes that take each of their algorithms. They pass on any kind of device."""

import math

import torch


def _numbers(shape, dtype):
    """With many ties, and for floats with zeros, infinities and NaNs of both signs."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype.is_floating_point:
        x = torch.randn(shape, dtype=dtype)
        special = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 1.0], dtype=dtype)
    else:
        limits = torch.iinfo(dtype)
        x = torch.randint(limits.min, limits.max, shape, dtype=dtype)
        special = torch.tensor([limits.min, limits.max, 0, 1], dtype=dtype)
    return torch.where(torch.rand(shape) < 0.1, special[torch.randint(len(special), shape)], x)


def _assert_equal(actual, expected, what):
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=0, equal_nan=True, check_device=False, msg=lambda text: f"{what}: {text}"
    )


def _sort(shape, dtype, counts=()):
    x = _numbers(shape, dtype)
    for descending in (False, True):
        values, order = x.sort(descending=descending, stable=True)
        _assert_equal(tuple(x.to("tarry").sort(descending=descending)), (values, order), (shape, dtype))
        for k in counts:
            actual = tuple(x.to("tarry").topk(k, largest=descending))
            _assert_equal(actual, (values[..., :k], order[..., :k]), (shape, dtype, k))


def _scan(shape):
    x, integers = torch.randn(shape), torch.randint(-9, 9, shape)
    # Parts of this row have products that no double holds, though none of its prefixes has.
    after_a_zero = torch.arange(float(shape[-1]))
    for function, operand, tolerance in (
        (torch.cumsum, x, 2e-7),
        (torch.cumsum, x.double(), 1e-10),
        (torch.cumprod, 1 + x / 100, 2e-7),
        (torch.cumprod, after_a_zero, 0),
        (torch.cumsum, integers, 0),
        (torch.cumprod, integers | 1, 0),
    ):
        actual, expected = function(operand.to("tarry"), -1).cpu(), function(operand, -1)
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
    x[..., -9] = math.nan
    for function in (torch.cummax, torch.cummin):
        for operand in (x, integers.cumsum(-1).int()):
            _assert_equal(tuple(function(operand.to("tarry"), -1)), tuple(function(operand, -1)), function)


def _nonzero(length):
    for share in (0, 0.01, 0.5, 1):
        mask = torch.rand(length) < share
        _assert_equal(mask.to("tarry").nonzero(), mask.nonzero(), (length, share))
        for size in (3, length + 700):
            _assert_equal(mask.to("tarry").nonzero_static(size=size), mask.nonzero_static(size=size), (length, size))


def sorts():
    _sort((201, 5), torch.float32, [1, 3])
    _sort((3, 100), torch.float16, [6])
    _sort((2, 700), torch.int8)
    _sort((2, 4500), torch.float32, [50, 1100])
    _sort((2200,), torch.float64, [2])
    _sort((4200,), torch.bfloat16)
    _sort((4200,), torch.bool)
    _sort((2, 43), torch.int64, [2, 9])


def scans():
    _scan((3, 300))
    _scan((2, 2100))
    _nonzero(30)
    _nonzero(4100)


def long_sorts():
    for dtype in (torch.float32, torch.int64, torch.int16):
        _sort((150_001,), dtype, [1, 1000])
    _sort((5, 20_000), torch.uint8, [40])


def long_scans():
    _scan((1_100_000,))
    _scan((3, 140_000))
    _nonzero(1_100_000)


CHECKS = (sorts, scans)
CHECKS_OF_REAL_GPUS = (long_sorts, long_scans)
