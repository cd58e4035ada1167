"""Counts, positions and addresses past 2^31. The CPU would need gigabytes more, so the answers are written out."""

import pytest
import torch

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_fallbacks")]

ROWS, COLUMNS = 2**16 + 1, 2**15
COUNT = ROWS * COLUMNS


def test_reductions_over_a_broadcast():
    row = torch.arange(ROWS, dtype=torch.int32, device="tarry")[:, None]
    column = torch.arange(COLUMNS, dtype=torch.int32, device="tarry")
    assert (row + column).sum().item() == COUNT * (ROWS + COLUMNS - 2) // 2
    assert (row + column).argmax().item() == COUNT - 1
    assert (column >= 0).expand(ROWS, COLUMNS).count_nonzero().item() == COUNT
    assert torch.full([1], 0.5, device="tarry").expand(COUNT).mean().item() == pytest.approx(0.5, rel=1e-4)


def test_reads_and_writes_in_a_stored_tensor_of_bytes():
    import tarry

    x = torch.ones(COUNT, dtype=torch.uint8, device="tarry")
    tarry.sync(wait=True)
    far = torch.tensor([2**31 + 5, -1], device="tarry")
    x[far] = 7
    tarry.sync(wait=True)
    x.add_(1)
    tarry.sync(wait=True)
    assert x[2**31 + 4 : 2**31 + 7].tolist() == [2, 8, 2]
    assert x[far].tolist() == [8, 8]
    assert x.argmax().item() == 2**31 + 5
    assert x.sum().item() == 2 * COUNT + 12
    assert x.view(ROWS, COLUMNS).amax(1)[-2:].tolist() == [2, 8]
    assert x.view(ROWS, COLUMNS).amax(0)[4:7].tolist() == [2, 8, 2]
