"""Checks what happens to matrices under a small TARRY_MEMORY_LIMIT. Run by test_memory_limit.py."""

import inspect
import os
import re

import pytest
import tarry
import torch

LIMIT = int(os.environ["TARRY_MEMORY_LIMIT"])
DEVICES = len(tarry.devices())


def points(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


def gaussian(x, y):
    return torch.exp(-((x * x).sum(1)[:, None] - 2 * x @ y.T + (y * y).sum(1)) / x.shape[1])


def compare(program, *inputs):
    def run(device):
        leaves = [x.clone().to(device).requires_grad_() for x in inputs]
        result = program(*leaves)
        return [result.detach().cpu(), *(g.cpu() for g in torch.autograd.grad(result.square().sum(), leaves))]

    tarry.reset_metrics()
    for got, expected in zip(run("tarry"), run("cpu"), strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    return tarry.metrics()


def cheap_matrix():
    n = 4099
    assert 4 * n * n > LIMIT
    metrics = compare(lambda x, b: gaussian(x, x) @ b + gaussian(x, x)[7][:, None], points(n, 3), points(n, 2))
    assert metrics["peak_bytes"] < LIMIT / 20
    assert (metrics["collectives"] > 0) == (DEVICES > 1)


def dear_matrix_in_blocks():
    def program(x, y, b):
        k = gaussian(x, y)
        return torch.cat(
            [(k @ b).flatten() / len(y), k.logsumexp(0), k[torch.tensor([3, 1], device=x.device)].flatten()]
        )

    metrics = compare(program, points(4099, 40), points(4001, 40), points(4001, 3))
    assert metrics["library_calls"] > 10
    assert "blocks" in tarry.explain()


def extremes_in_blocks():
    compare(lambda x, y: (x @ y.T).amax(1) + (x @ y.T).min(1).values, points(4099, 40), points(4001, 40))


def matrices_that_do_not_fit_together():
    n = int((0.3 * LIMIT * DEVICES / 4) ** 0.5)
    host = points(n, min(180, n // 17)) / 16  # With more features the matrix would be an ordinary value.
    x, kept = host.to("tarry"), []
    for scale in range(1, 6):
        kept.append(torch.exp(x @ x.T * -scale))
        torch.testing.assert_close(kept[-1].sum(1).cpu(), torch.exp(host @ host.T * -scale).sum(1), rtol=1e-4, atol=0)


def matrix_not_much_larger_than_its_features():
    host, v = points(4099, 600), points(4099, 1)
    x = host.to("tarry")
    torch.testing.assert_close((gaussian(x, x) @ v.to("tarry")).cpu(), gaussian(host, host) @ v, rtol=1e-4, atol=0)


def wide_product_in_blocks():
    for columns in 64, 100:
        compare(lambda x, b: gaussian(x, x) @ b, points(4099, 3), points(4099, columns))


def dear_matrix_that_fits_is_stored_and_split():
    n = int((0.3 * LIMIT * DEVICES / 4) ** 0.5)
    host, v = points(n, 100), points(n, 1).to("tarry")
    k = gaussian(host.to("tarry"), host.to("tarry"))
    for _ in range(3):
        (k @ v).cpu()
    assert f"f32[{n}, {n}]" in next(line for line in tarry.explain().splitlines() if "dear to compute." in line)
    tarry.reset_metrics()
    torch.testing.assert_close((k @ v).cpu(), gaussian(host, host) @ v.cpu(), rtol=1e-4, atol=0)
    rows = torch.tensor([n - 1, 0, n // 2])
    torch.testing.assert_close(k[rows.to("tarry")].cpu(), gaussian(host[rows], host), rtol=1e-4, atol=0)
    metrics = tarry.metrics()
    assert metrics["dot_flops"] <= 2 * n * (n // DEVICES + 1)
    assert metrics["peak_bytes"] < 0.4 * LIMIT


def matrix_that_cannot_be_stored():
    n = 7001
    host = points(n, 3)
    x = host.to("tarry")
    line = inspect.currentframe().f_lineno + 1
    k = torch.exp(-((x[:, None] - x[None]) ** 2).sum(-1))
    with pytest.raises(torch.OutOfMemoryError, match=re.escape(f"f32[{n}, {n}]") + f".*limited.py:{line}"):
        k.cpu()
    torch.testing.assert_close(k[5].cpu(), torch.exp(-((host[5] - host) ** 2).sum(-1)))


for case in (
    cheap_matrix,
    dear_matrix_in_blocks,
    matrix_not_much_larger_than_its_features,
    wide_product_in_blocks,
    extremes_in_blocks,
    dear_matrix_that_fits_is_stored_and_split,
    matrices_that_do_not_fit_together,
    matrix_that_cannot_be_stored,
):
    case()
    print(case.__name__, flush=True)
