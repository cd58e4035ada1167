"""Tensors on the device, through DLPack."""

import numpy
import pytest
import tarry
import torch


@pytest.fixture
def matrix():
    return torch.arange(6.0, device=tarry.device()).reshape(2, 3).t()


def test_another_library_gets_a_copy_if_it_asks_for_one(matrix):
    assert numpy.from_dlpack(matrix * 2, device="cpu").tolist() == [[0, 6], [2, 8], [4, 10]]


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize(
    "share",
    [
        numpy.from_dlpack,
        lambda x: numpy.from_dlpack(x, device="cpu", copy=False),
        lambda x: torch.from_dlpack(torch.to_dlpack(x)).numpy(),
        lambda x: torch.from_dlpack(x, device="cpu", copy=False).numpy(),
    ],
)
def test_both_sides_see_the_writes_of_the_other(matrix, share):
    copy, doubled = matrix.clone(), matrix * 2
    array = share(matrix)
    array[0, 1] = 30
    later_copy, tripled = matrix.clone(), matrix * 3
    array[0, 1] = 40
    matrix += 1
    assert array.tolist() == matrix.tolist() == [[1, 41], [2, 5], [3, 6]]
    assert [x[0, 1].item() for x in (copy, doubled, later_copy, tripled)] == [3, 6, 30, 90]


def test_what_cannot_be_shared_is_refused(matrix):
    with pytest.raises(ValueError, match="without copying"):
        torch.from_dlpack(numpy.ones(2), device="tarry", copy=False)
    with pytest.raises(BufferError, match="cannot be shared"):
        matrix.__dlpack__(dl_device=(10, 0))
    with pytest.raises(BufferError, match="detach"):
        torch.from_dlpack(matrix.requires_grad_())


def test_pytorch_shares_the_storage_unless_it_is_to_copy(matrix):
    shared, copied = torch.from_dlpack(matrix), torch.from_dlpack(matrix, copy=True)
    on_host = torch.from_dlpack(matrix, device="cpu")
    matrix += 10
    assert (shared[0, 1].item(), copied[0, 1].item(), on_host[0, 1].item()) == (13, 3, 3)
    assert shared.device == copied.device == matrix.device and on_host.is_cpu


def test_an_array_comes_to_the_device_and_the_cpu_is_as_before():
    array = numpy.arange(4.0)
    arrived = torch.from_dlpack(array[::2], device="tarry")
    assert arrived.device.type == "tarry" and arrived.tolist() == [0, 2]
    torch.from_dlpack(torch.to_dlpack(torch.from_dlpack(array)))[0] = 7
    assert array[0] == 7
