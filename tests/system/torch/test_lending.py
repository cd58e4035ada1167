"""PyTorch's kernels and native code work in tarry's own memory. gpu/checks/interop.py has the same for a GPU."""

import copy
import ctypes
import io
import operator
import os

import pytest
import safetensors.torch
import tarry
import torch

pytestmark = [pytest.mark.filterwarnings("ignore:tarry runs"), pytest.mark.usefixtures("on_cpu")]

_library = torch.library.Library("lending", "DEF")
seen = []  # The addresses that the kernels have read, written or returned.
kept = torch.zeros(16)


def define(schema, kernel):
    name = _library.define(schema)
    _library.impl(name, kernel, "CPU")
    return getattr(torch.ops.lending, name)


def noted(tensor):
    seen.append(tensor.data_ptr())
    return tensor


double = define("double(Tensor x) -> Tensor", lambda x: noted(noted(x) * 2))
increment = define("increment(Tensor(a!) x) -> Tensor(a!)", lambda x: noted(x).add_(1))
constant = define("constant(Tensor x) -> Tensor", lambda x: kept)


def floats(address, count=4):
    return (ctypes.c_float * count).from_address(address)


def whole():
    return tarry.replicate(torch.arange(4.0, device="tarry"))


def test_a_kernel_reads_and_writes_in_place_and_its_result_is_taken_over():
    x = whole()
    seen.clear()
    tarry.reset_metrics()
    y = double(x)
    increment(x)
    increment(y)
    read, returned, written, rewritten = seen
    assert read == written == x.data_ptr() and returned == rewritten == y.data_ptr()
    assert (x + y).tolist() == [2, 5, 8, 11]
    assert tarry.metrics()["fallbacks"] == {"lending::double": 1, "lending::increment": 2}


def test_a_write_spares_copies_and_earlier_readers():
    x = whole()
    tarry.sync(wait=True)
    twin, pending = x.clone(), x * 10
    increment(x)
    increment(x[:2])
    assert (x.tolist(), twin.tolist(), pending.tolist()) == ([2, 3, 3, 4], [0, 1, 2, 3], [0, 10, 20, 30])


def test_a_result_that_the_kernel_keeps_is_copied():
    y = constant(whole())
    kept[0] = 5
    assert y.add_(1).tolist() == [1] * 16 and kept.sum() == 5


def test_a_split_tensor_is_gathered_and_every_device_sees_the_write():
    for dim in (0, 1):
        x = tarry.shard(torch.arange(42.0).view(6, 7).to("tarry"), dim)
        doubled = double(x)
        increment(x)
        assert torch.equal(tarry.shard(x + doubled, 0).cpu(), torch.arange(42.0).view(6, 7) * 3 + 1)


def test_a_write_after_a_fault_is_undone():
    x, weights = whole(), whole()
    bad = weights[torch.tensor([0, 1, 2, 9], device="tarry")]
    tarry.sync()
    increment(x)
    weights += bad
    with pytest.raises(IndexError):
        tarry.sync(wait=True)
    assert x.tolist() == weights.tolist() == [0, 1, 2, 3]


def test_a_write_within_a_failed_update_is_undone():
    class Optimizer(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            first, second = self.param_groups[0]["params"]
            increment(first)
            second += second[torch.tensor([0, 1, 2, 9], device="tarry")]

    parameters = [whole().requires_grad_(), whole().requires_grad_()]
    tarry.sync(wait=True)
    with pytest.raises(IndexError):
        Optimizer(parameters, {}).step()
        tarry.sync(wait=True)
    assert [p.tolist() for p in parameters] == [[0, 1, 2, 3]] * 2


def test_an_address_is_real_and_stays():
    x = whole()
    twin, pending = x.clone(), x * 10
    address = x.data_ptr()
    assert x[1:].data_ptr() == x.untyped_storage().data_ptr() + 4 == address + 4 != twin.data_ptr() + 4
    floats(address)[0] = 7
    assert ((x + 1).tolist(), twin.tolist(), pending.tolist()) == ([8, 2, 3, 4], [0, 1, 2, 3], [0, 10, 20, 30])
    for step in range(1, 4):
        x *= 2
        later_twin = x.clone()
        torch.tarry.synchronize()
        assert floats(address)[1] == 2**step
        floats(address)[2] = step + 0.25
        assert (tarry.shard(x, 0) + 0)[2].item() == step + 0.25 != later_twin[2].item()
    assert x.data_ptr() == address


def test_a_new_tensor_has_an_address_at_no_cost_of_compilation():
    tarry.reset_metrics()
    x = torch.empty(2, 2, device="tarry")
    floats(x.data_ptr())[:] = [1, 2, 3, 4]
    assert x.tolist() == [[1, 2], [3, 4]] and tarry.metrics()["executions"] == 0
    assert torch.empty(0, device="tarry").data_ptr() == 0
    x.resize_(100)
    assert list(floats(x.data_ptr(), 5)) == [1, 2, 3, 4, 0]


def test_the_address_of_a_failed_tensor_raises_its_error():
    with pytest.raises(IndexError):
        whole()[torch.tensor([9], device="tarry")].data_ptr()


def test_libraries_that_compare_addresses_launch_nothing():
    x = whole() * 2
    tarry.reset_metrics()
    assert safetensors.torch._find_shared_tensors({"a": x, "b": x[1:], "c": x + 1}) == [{"a", "b"}, {"c"}]
    assert tarry.metrics()["executions"] == 0
    with pytest.raises(RuntimeError, match="has no address, since it was asked for by safetensors"):
        operator.index(safetensors.torch.storage_ptr(x))

    torch.save([x, x[1:]], file := io.BytesIO())
    for first, second in (torch.load(io.BytesIO(file.getvalue())), copy.deepcopy([x, x[1:]])):
        second.zero_()
        assert first.tolist() == [0, 0, 0, 0]


def test_during_an_export_addresses_can_only_be_compared(tmp_path):
    def function(x):
        y = x + 1
        assert y[1:].data_ptr() - y.data_ptr() == 4 and y.data_ptr() != x.data_ptr()
        with pytest.raises(RuntimeError, match="has no address, since an export"):
            operator.index(y.data_ptr())
        return y

    tarry.export(function, (whole(),), tmp_path / "model.tarry")


def test_there_is_no_cuda_array_interface_on_the_cpu():
    assert not hasattr(whole(), "__cuda_array_interface__")


def test_emptying_the_cache_gives_memory_back():
    def resident_bytes():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    tensors = [torch.ones(2**24).to("tarry")]
    tensors.append(tensors[0] * 2)
    tarry.sync(wait=True)
    tensors.clear()
    before = resident_bytes()
    torch.tarry.empty_cache()
    assert before - resident_bytes() > 0.9 * 2**27


def test_cpp_code_outside_the_dispatcher_gets_no_false_address():
    grown = torch.empty(0, device="tarry").resize_(4)
    on_storage = torch.empty(0, device="tarry").set_(torch.UntypedStorage(16, device="tarry"))
    for x in (torch.ones(4, device="tarry") * 2, torch.ones(4).to("tarry")[1:], grown, on_storage):
        with pytest.raises(RuntimeError, match="custom op"):
            torch._C.TensorBase.data_ptr(x)  # This calls at::Tensor::data_ptr, as an extension does.
        assert x[:0].data_ptr() == 0
