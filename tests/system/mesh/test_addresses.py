"""A rank lends its memory. Processes in lockstep cannot, and go through the host."""

import ctypes
import operator

import jobs
import pytest
import tarry
import torch
import torch.distributed as dist


def fall_back(x):
    """No op has a rule for 8-bit floats."""
    with pytest.warns(match="tarry runs aten::copy_"):
        return x.to(torch.float8_e4m3fn).float()


def as_a_rank(directory):
    jobs.init_group(directory)
    x = fall_back(torch.ones(4, device="tarry"))
    (ctypes.c_float * 4).from_address(x.data_ptr())[0] = 10 * dist.get_rank()
    shared = torch.from_dlpack(x, device="cpu", copy=False)
    dist.all_reduce(x)
    return shared.tolist()


def in_lockstep():
    x = fall_back(tarry.shard(torch.arange(4.0, device="tarry"), 0))
    assert x[1:].data_ptr() - x.data_ptr() == 4
    with pytest.raises(RuntimeError, match="has no address, since it may be split"):
        operator.index(x.data_ptr())
    torch.tarry.empty_cache()
    return x.tolist()


def test_a_rank_has_real_addresses(tmp_path):
    assert jobs.run(tmp_path, as_a_rank, tmp_path, count=2) == [[10, 2, 2, 2]] * 2


def test_in_lockstep_addresses_can_only_be_compared(tmp_path):
    assert jobs.run(tmp_path, in_lockstep, count=2) == [[0, 1, 2, 3]] * 2
