"""Sums of half-precision terms whose parts cancel, so that rounding a part would lose the result.

python half_products.py CHECK...
"""

import sys

import tarry
import torch
import torch.nn.functional as F


def cancelling(dtype, *shape):
    """Its sum along the first dimension is 64, though that of either half is too large for the type to show it."""
    terms = torch.full(shape, 4096.0, dtype=dtype)
    terms[shape[0] // 2 :] *= -1
    terms[0] += 64
    return terms


def split(x, dim=0):
    return tarry.shard(x.to("tarry"), dim)


def assert_all_64(result, dtype):
    assert result.dtype == dtype and result.cpu().unique().tolist() == [64], result


def products(dtype):
    ones, terms = torch.ones(64, 32, dtype=dtype), cancelling(dtype, 64, 32)
    assert_all_64(split(ones).T @ split(terms), dtype)
    assert_all_64(split(ones[:, 0]) @ split(terms), dtype)
    assert_all_64(split(ones.T.expand(3, 32, 64), 2) @ split(terms.expand(3, 64, 32), 1), dtype)
    weight, bias = (torch.zeros(shape, dtype=dtype).to("tarry").requires_grad_() for shape in ((32, 32), 32))
    for gradient in torch.autograd.grad(F.linear(split(ones), weight, bias), (weight, bias), split(terms)):
        assert_all_64(gradient, dtype)


def convolutions(dtype):
    images, terms = torch.ones(64, 16, 3, 3, dtype=dtype), cancelling(dtype, 64, 16, 1, 1)
    weight = torch.zeros(16, 16, 3, 3, dtype=dtype).to("tarry").requires_grad_()
    assert_all_64(torch.autograd.grad(F.conv2d(split(images), weight), weight, split(terms))[0], dtype)
    # The channels are split.
    assert_all_64(F.conv2d(split(images.transpose(0, 1), 1), split(terms.transpose(0, 1), 1)), dtype)


def sums_and_scatters(dtype):
    terms, rows = cancelling(dtype, 64, 32), torch.zeros(64, dtype=torch.long)
    assert_all_64(split(terms).sum(0), dtype)
    assert_all_64(torch.zeros(1, 32, dtype=dtype).to("tarry").index_add(0, split(rows), split(terms)), dtype)
    table = torch.zeros(1, 32, dtype=dtype).to("tarry").requires_grad_()
    assert_all_64(torch.autograd.grad(F.embedding(split(rows), table), table, split(terms))[0], dtype)


def blocks(dtype):
    """The matrix of ones is over the memory limit, and its product sums along the dimension that is divided."""
    points, terms = torch.full((2048, 32), 0.25, dtype=dtype).to("tarry"), cancelling(dtype, 2048, 80).to("tarry")
    assert_all_64(((points @ points.T) / 2).T @ terms, dtype)
    assert "blocks" in tarry.explain()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        for dtype in (torch.float16, torch.bfloat16):
            tarry.reset_metrics()
            globals()[name](dtype)
            metrics = tarry.metrics()
            assert not metrics["fallbacks"] and (name == "blocks" or metrics["collectives"])
