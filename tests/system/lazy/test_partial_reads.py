"""A read that needs little of the pending work runs only that part."""

import pytest
import tarry
import torch


def heavy():
    x = torch.eye(600, device="tarry")
    return (x + 1) @ x


def test_the_rest_stays_pending():
    counter = torch.zeros(3, device="tarry")
    tarry.sync(wait=True)
    tarry.reset_metrics()
    product = heavy()
    for step in range(1, 4):
        counter += 1
        assert counter.sum().item() == 3 * step
        product = product + counter[0]
    assert tarry.metrics()["dot_flops"] == 0
    assert torch.equal(product.cpu(), torch.eye(600) + 7)
    assert counter.tolist() == [3, 3, 3]


def test_a_fault_aside_spoils_nothing_else():
    table, index = torch.arange(3.0).to("tarry"), torch.tensor([7]).to("tarry")
    product = heavy()
    with pytest.raises(IndexError, match="7"):
        table[index].cpu()
    assert torch.equal(product.cpu(), torch.eye(600) + 1)


def test_a_value_computed_aside_survives_a_bad_write():
    table, index = torch.arange(3.0).to("tarry"), torch.tensor([7]).to("tarry")
    product = heavy()
    total = table + 1
    assert total.sum().item() == 6
    total += table[index]
    with pytest.raises(IndexError):
        total.cpu()
    assert total.tolist() == [1, 2, 3]
    assert torch.equal(product.cpu(), torch.eye(600) + 1)
