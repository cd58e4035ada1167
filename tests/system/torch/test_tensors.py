"""Tensors on the device behave as PyTorch's own: views, copies, storages, randomness and fallbacks."""

import copy
import io
import itertools
import pickle
import re
from multiprocessing.reduction import ForkingPickler

import numpy
import pytest
import tarry
import torch
import torch.nn.functional as F

no_fallbacks = pytest.mark.usefixtures("no_fallbacks")


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, check_device=False)


@no_fallbacks
def test_views_alias_their_base_across_reads():
    def program(device):
        base = torch.arange(24.0).view(4, 6).to(device)
        row, diagonal, windows = base[1], base.diagonal(), base.unfold(1, 3, 2)
        row.neg_()
        seen = windows.sum().item()
        diagonal += 100
        base.view(torch.int32)[3, 4:] = 0
        return seen, base, row, windows, row.storage_offset()

    assert_same(program("tarry"), program("cpu"))


@no_fallbacks
@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.uint16, torch.bfloat16, torch.complex64], ids=str)
def test_a_tensor_of_any_dtype_and_layout_comes_back_as_it_went(dtype):
    host = torch.randint(5, (3, 4, 5)).to(dtype)
    for view in (lambda x: x, lambda x: x.permute(2, 0, 1), lambda x: x[1:, :, ::2], lambda x: x[:1].expand(2, 4, 5)):
        assert torch.equal(view(host).to("tarry").cpu(), view(host))
        back = view(host.to("tarry")).cpu()
        assert torch.equal(back, view(host))
        assert back.stride() == view(host).clone().stride()


@no_fallbacks
def test_a_copy_broadcasts_and_converts_in_every_direction():
    source, expected = torch.tensor([1.5, -2.5, 300.0]), torch.tensor([[1, -2, 300]] * 2, dtype=torch.int16)
    for here, there in itertools.product(("cpu", "tarry"), repeat=2):
        destination = torch.zeros(3, 2, dtype=torch.int16, device=there).t()
        assert_same(destination.copy_(source.to(here)), expected)


@no_fallbacks
def test_resizing_keeps_the_elements_and_the_views():
    x = torch.arange(4.0).to("tarry")
    tail = x[2:]
    x.resize_(3, 4)[0, 3] = 9
    assert x[0].tolist() == [0, 1, 2, 9]
    assert tail.tolist() == [2, 9]


def reloaded(value, map_location=None, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    file.seek(0)
    # Newer releases read the old format only with all of pickle.
    return torch.load(file, map_location, weights_only=options.get("_use_new_zipfile_serialization", True))


@no_fallbacks
@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, reloaded, lambda value: reloaded(value, _use_new_zipfile_serialization=False)],
    ids=["deepcopy", "save", "legacy_save"],
)
def test_saving_and_copying_keep_shared_storages_shared(duplicate):
    base = torch.arange(6.0).to("tarry") * 2
    whole, part, empty = duplicate([base, base[3:], base.new_empty(0)])
    part.zero_()
    assert whole.device == empty.device == tarry.device()
    assert whole.tolist() == [0, 2, 4, 0, 0, 0]
    assert base.tolist() == [0, 2, 4, 6, 8, 10]


@no_fallbacks
def test_loading_maps_devices():
    state = {"half": torch.randn(3, 2).bfloat16().t(), "flags": torch.tensor([True, False]), "count": torch.tensor(7)}
    there = reloaded(state, "tarry")
    back = reloaded(there, "cpu")
    assert all(there[name].is_tarry and back[name].is_cpu for name in state)
    assert_same([there, back], [state, state])


def test_a_tensor_is_not_shared_between_processes():
    with pytest.raises(RuntimeError, match=r"send tensor\.cpu\(\) instead"):
        ForkingPickler.dumps(torch.ones(2, device="tarry"))


@pytest.mark.parametrize("name", ["_amp.GradScaler", "_steps._History", "_placement.shard", "_mesh.from_local"])
def test_a_name_that_version_0_1_pickled_still_loads(name):
    module, attribute = name.split(".")
    assert pickle.loads(f"ctarry.{module}\n{attribute}\n.".encode()).__name__ == attribute


@no_fallbacks
def test_a_module_is_pickled_and_copied():
    model, x = torch.nn.BatchNorm1d(3).to("tarry"), torch.randn(5, 3).to("tarry")
    model(x).sum().backward()
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin.weight.is_tarry and twin.weight.requires_grad
        assert_same(twin.state_dict(), model.state_dict())
        twin(x)
    assert model.num_batches_tracked == 1


@no_fallbacks
def test_a_tensor_is_rebound_to_other_data():
    def program(device):
        flat, parameter = torch.arange(8.0).to(device), torch.nn.Parameter(torch.ones(2, 2))
        parameter.data = flat[4:].view(2, 2)
        window = flat.new_empty(0).set_(flat.untyped_storage(), 1, (2, 2), (4, 1))
        parameter.data.mul_(10)
        first, second = flat.clone(), flat + 1
        torch.utils.swap_tensors(first, second)
        offset = parameter.data_ptr() - flat.data_ptr()
        return parameter.device.type == device, parameter, window, first, second, offset, window.is_set_to(window)

    assert_same(program("tarry"), program("cpu"))


@no_fallbacks
def test_a_storage_is_read_written_and_freed():
    def program(device):
        x = torch.tensor([1, 258], dtype=torch.int16).to(device)
        storage = x.untyped_storage()
        storage[1] = 3
        seen = storage.tolist(), x.tolist(), storage.clone().fill_(7).tolist()
        storage.resize_(0)
        storage.resize_(4)
        return seen, x.fill_(5)

    assert_same(program("tarry"), program("cpu"))


@no_fallbacks
def test_conversions_to_python_and_numpy():
    x = torch.tensor([[2, 0], [1, 3]], device="tarry")
    assert (int(x[0, 0]), float(x[1, 1]), bool(x[0, 1]), "abc"[x[1, 0]], 3 in x) == (2, 3.0, False, "b", True)
    assert x.numpy(force=True).tolist() == x.tolist() == [row.tolist() for row in x]
    assert (
        torch.tensor([x[0, 0], x[1, 1]]).tolist() == torch.as_tensor(x.cpu().numpy(), device=x.device).diag().tolist()
    )
    assert torch.ones(2).type(x.type()).device == torch.ones(2).type_as(x).device == x.new(2).device == x.device
    for convert in (torch.Tensor.numpy, numpy.asarray):
        with pytest.raises(TypeError, match=r"can't convert tarry:0 device type tensor to numpy\. Use Tensor\.cpu"):
            convert(x)


@no_fallbacks
def test_host_scalars_and_indices_mix_with_the_device():
    def program(device):
        x, two = torch.arange(6.0).view(2, 3).to(device), torch.tensor(2)
        x[torch.tensor([1]), [0, 2]] = two.float()
        x[0] = torch.tensor([7, 8, 9])
        x[:, torch.tensor([False, True, False])] += two
        host = torch.zeros(3).fill_(x.sum())
        host[1] = x.max()
        return (
            host,
            two - x,
            x.where(x > two, two),
            x.clamp(max=two),
            x.masked_fill(x > 5, two),
            x[two - 1],
            two * x.sum(),
        )

    assert_same(program("tarry"), program("cpu"))


@no_fallbacks
def test_a_module_keeps_its_memory_format():
    def program(device):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.MaxPool2d(2))
        y = model.to(device, memory_format=torch.channels_last)(torch.randn(2, 3, 6, 6).to(device))
        y[:, :, 0].sum().backward()
        return y, y.stride(), y.cpu().stride(), y.contiguous().stride(), model[0].weight.grad.stride()

    assert_same(program("tarry"), program("cpu"))


@no_fallbacks
def test_a_module_is_made_without_data_and_then_loaded():
    source = torch.nn.Linear(3, 2)
    loaded, assigned = (
        torch.nn.Linear(3, 2, device="meta").to_empty(device="tarry"),
        torch.nn.Linear(3, 2, device="meta"),
    )
    loaded.load_state_dict(source.state_dict())
    assigned.load_state_dict(loaded.state_dict(), assign=True)
    assert assigned.weight.is_tarry and loaded.to("meta").weight.is_meta
    assert_same(assigned.state_dict(), source.state_dict())


@no_fallbacks
def test_moving_a_module_keeps_its_parameters():
    layer = torch.nn.Linear(2, 2)
    weight = layer.weight
    assert layer.to("tarry").weight is weight
    assert weight.is_tarry


@no_fallbacks
def test_printing():
    x = torch.tensor([1.5, -2.0], device="tarry", requires_grad=True)
    assert repr(x * 2) == "tensor([ 3., -4.], device='tarry:0', grad_fn=<MulBackward0>)"
    assert f"{x.sum():.1f}" == "-0.5"
    for make in (
        lambda device: torch.arange(5000, device=device).view(50, 100).t(),
        lambda device: torch.arange(7.0, device=device)[:, None, None].expand(7, 2, 10**12),  # Too large to read.
        lambda device: torch.tensor([True], device=device),
        lambda device: torch.tensor(1e-9, dtype=torch.double, device=device),
    ):
        assert re.sub(r",\s+device='tarry:0'", "", repr(make("tarry"))).split() == repr(make("cpu")).split()


def test_pinned_memory():
    x = torch.arange(4).pin_memory()
    assert x.is_pinned() and not x.clone().is_pinned()
    assert x.to("tarry", non_blocking=True).tolist() == [0, 1, 2, 3]


@no_fallbacks
def test_random_tensors_have_their_distributions():
    torch.manual_seed(0)
    x = torch.ones(40_000, device="tarry")
    samples = [x.clone().uniform_(-1, 3), torch.randn_like(x) * 2, torch.randint_like(x, 2, 7), F.dropout(x, 0.2)]
    moments = [moment.item() for sample in samples for moment in torch.var_mean(sample)]
    assert moments == pytest.approx([4 / 3, 1, 4, 0, 2, 4, 0.25, 1], rel=0.03, abs=0.03)


@no_fallbacks
def test_placement_hints_keep_values_and_gradients():
    x = torch.arange(6.0, device="tarry").view(3, 2).requires_grad_()
    tarry.replicate(tarry.shard(x, -2) ** 2).sum().backward()
    assert x.grad.tolist() == [[0, 2], [4, 6], [8, 10]]
    with pytest.raises(IndexError, match="dimension 2"):
        tarry.shard(x, 2)
    with pytest.raises(ValueError, match="cpu"):
        tarry.replicate(torch.ones(2))


def test_a_fallback_warns_once():
    library = torch.library.Library("tarry_test", "FRAGMENT")
    library.define("double_(Tensor(a!) self) -> Tensor(a!)")
    library.impl("double_", lambda tensor: tensor.mul_(2), "CPU")
    x = torch.ones(2, 2, device="tarry")
    with pytest.warns(UserWarning, match="tarry_test::double_") as caught:
        torch.ops.tarry_test.double_(torch.ops.tarry_test.double_(x[:, 1]))
    assert [warning.filename for warning in caught] == [__file__]
    assert x.tolist() == [[1, 4], [1, 4]]
