"""A small write to a large tensor stays in place, even if a check depends on it."""

import pytest
import tarry
import torch
from torch import nn

ROWS, WIDTH = 16411, 67


def by_index(cache, step, row):
    cache.index_copy_(0, torch.tensor([step]).to(cache.device), row[None])


def by_slice(cache, step, row):
    cache[step] = row


def decode(cache, write, step, before=0, after=0):
    """`before` and `after` shift an index that is checked before the write, and one that depends on it."""
    table = torch.linspace(1, 2, 5 * WIDTH).view(5, WIDTH).to(cache.device)
    before, after = (torch.tensor(shift).to(cache.device) for shift in (before, after))
    write(cache, step, nn.functional.embedding(before, table) * (step + 1))
    best = (cache @ table.T)[:, 0].argmax()
    return nn.functional.embedding(best % 5 + after, table).sum() + best


@pytest.mark.parametrize("write", [by_index, by_slice])
def test_a_cache_is_not_copied_and_survives_failed_checks(write):
    expected = torch.rand(ROWS, WIDTH)
    cache = expected.to("tarry")
    for step in range(7):
        tarry.reset_metrics()
        used = torch.tarry.memory_allocated()
        assert decode(cache, write, step).item() == pytest.approx(decode(expected, write, step).item())
    assert tarry.metrics()["peak_bytes"] - used < cache.nbytes / 2

    with pytest.raises(IndexError):
        decode(cache, write, 7, before=5).item()
    torch.testing.assert_close(cache.cpu(), expected)
    for each in (cache, expected):
        with pytest.raises(IndexError):
            decode(each, write, 8, after=5).item()
    torch.testing.assert_close(cache.cpu(), expected)
