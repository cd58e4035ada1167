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


def test_no_address_is_handed_out(matrix):
    for share in (numpy.from_dlpack, torch.to_dlpack, lambda x: numpy.from_dlpack(x, device="cpu", copy=False)):
        with pytest.raises(BufferError, match=r"tensor\.cpu\(\)"):
            share(matrix)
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
