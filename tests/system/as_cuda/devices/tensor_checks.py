"""Making, moving and asking about tensors, storages and generators on "cuda"."""

import copy
import json
import pickle
import threading

import numpy as np
import torch
import yaml
from device_assertions import SPELLINGS, assert_on_tarry, raises
from torch import nn
from torch.testing import assert_close


def factories():
    for device in SPELLINGS:
        x = torch.arange(4.0, device=device)
        assert_on_tarry(x, torch.empty(2, device=device), torch.tensor([1], device=device))
        assert x.tolist() == [0, 1, 2, 3]
    calls = [
        lambda d: torch.zeros(2, 3, device=d),
        lambda d: torch.full((2,), 7, device=d),
        lambda d: torch.eye(3, device=d),
        lambda d: torch.linspace(0, 1, 5, device=d),
        lambda d: torch.hann_window(8, device=d),
        lambda d: torch.kaiser_window(8, device=d),
        lambda d: torch.kaiser_window(8, False, 3.0, dtype=torch.double, device=d),
        lambda d: torch.range(0, 3, device=d),
        lambda d: torch.tril_indices(3, 3, device=d),
        lambda d: torch.fft.rfftfreq(8, device=d),
        lambda d: torch.scalar_tensor(2, device=d),
        lambda d: torch.empty_strided((2, 3), (1, 2), device=d).fill_(1),
        lambda d: torch.randperm(5, device=d).sort().values,
        lambda d: torch.randint(3, 4, (2,), device=d),
        lambda d: torch.normal(1.0, 0.0, (2,), device=d),
        lambda d: torch.as_tensor(np.arange(3), device=d),
        lambda d: torch.asarray([1.0, 2.0], device=d),
        lambda d: torch.asarray(torch.ones(2), device=d),
        lambda d: torch.from_dlpack(np.arange(3), device=d),
        lambda d: torch.ops.aten.ones([2], device=torch.device(d)),
        lambda d: torch.ops.aten._to_copy(torch.ones(2), device=torch.device(d)),
    ]
    for call in calls:
        assert_on_tarry(actual := call("cuda"))
        assert_close(actual.cpu(), call("cpu"))
    with torch.inference_mode():
        assert_on_tarry(torch.ones(2, device="cuda"), torch.ones(2).to("cuda"))
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.ones(2, device="cuda")))
    thread.start()
    thread.join()
    assert_on_tarry(made[0])
    with raises(RuntimeError, "Invalid device string"):
        torch.ones(1, device="cuda:x")


def factories_from_a_tensor():
    for source in ("cpu", "meta", "cuda"):
        x = torch.zeros(2, 3, device=source).t()
        assert_on_tarry(torch.empty_like(x, device="cuda"), torch.randn_like(x, device="cuda:1"))
        for ones in (
            torch.ones_like(x, device="cuda"),
            torch.full_like(x, 1, device="cuda"),
            x.new_ones(3, 2, device="cuda"),
            x.new_full((3, 2), 1, device="cuda:1"),
            x.new_tensor([[1, 1]] * 3, device="cuda"),
        ):
            assert_on_tarry(ones)
            assert_close(ones.cpu(), torch.ones(3, 2))
    assert_on_tarry(x.new(2, 2, device="cuda"), x.new([1.0]))
    assert torch.ones_like(x, device="cpu").is_cpu


def sparse_tensors():
    coo = torch.sparse_coo_tensor([[0, 1], [1, 0]], [2.0, 3.0], (2, 2), device="cuda")
    csr = torch.sparse_csr_tensor([0, 1, 2], [1, 0], [2.0, 3.0], (2, 2), device="cuda:1")
    with torch.device("cuda"):
        by_default = torch.sparse_coo_tensor([[0, 1], [1, 0]], [2.0, 3.0], (2, 2))
    for x in (coo, csr, by_default, torch.tensor([[0, 2.0], [3, 0]]).to_sparse().cuda()):
        assert_on_tarry(x)
        assert x.is_cuda and x.cpu().to_dense().tolist() == [[0, 2], [3, 0]]
    assert_on_tarry(torch.zeros(2, 2, layout=torch.sparse_coo, device="cuda"))


def moves():
    host = torch.ones(2, 3, requires_grad=True)
    x = host.cuda()
    for device in SPELLINGS:
        assert_on_tarry(host.to(device), host.cuda(device), host.to(device=device, dtype=torch.half, non_blocking=True))
        assert x.to(device) is x and x.cuda(device) is x and torch.as_tensor(x, device=device) is x
        assert x.to(device, copy=True) is not x
    assert x.cuda(x.device) is x and x.cuda(non_blocking=True) is x
    assert torch.asarray(x, device="cuda", copy=False, requires_grad=True).is_set_to(x)
    assert torch.ones(1, 2, 3, 4).cuda(memory_format=torch.channels_last).stride(1) == 1
    (x * 2).sum().backward()
    assert host.grad.is_cpu and host.grad.tolist() == [[2] * 3] * 2
    with raises(RuntimeError, "must be cuda device"):
        host.cuda("cpu")

    for move in (lambda m: m.cuda(), lambda m: m.cuda(1), lambda m: m.to("cuda:1"), lambda m: m.to(0)):
        model = nn.BatchNorm1d(3)
        weight = model.weight
        assert move(model).weight is weight
        assert_on_tarry(*model.state_dict().values())
    assert_on_tarry(nn.Linear(2, 2, device="cuda").weight, nn.Linear(2, 2, device="meta").to_empty(device="cuda").bias)

    assert_on_tarry(nn.LazyLinear(2).cuda(np.int64(0))(x))

    packed = nn.utils.rnn.pack_sequence([torch.ones(2, 3), torch.ones(1, 3)]).cuda()
    assert packed.is_cuda and not packed.batch_sizes.is_cuda and not packed.cpu().is_cuda
    lstm = nn.LSTM(3, 2).cuda()
    lstm.flatten_parameters()
    assert_on_tarry(lstm(packed)[0].data)


def storages():
    host = torch.arange(4, dtype=torch.uint8)
    for storage in (host.untyped_storage().cuda(), host.untyped_storage().to(device="cuda:1"), host.storage().cuda(1)):
        assert_on_tarry(storage)
        assert storage.is_cuda and storage.cpu().tolist() == [0, 1, 2, 3]
    assert_on_tarry(torch.UntypedStorage(8, device="cuda"), torch.cuda.FloatStorage(2))
    assert not host.untyped_storage().is_cuda and torch.UntypedStorage([1, 2]).tolist() == [1, 2]


def pinned_memory():
    for pinned in (torch.ones(4).pin_memory(), torch.ones(4).pin_memory("cuda"), torch.ones(4, pin_memory=True)):
        assert pinned.is_pinned() and pinned.is_pinned("cuda")
        x = pinned.cuda(non_blocking=True)
        x.record_stream(torch.cuda.current_stream())
        assert x.sum().item() == 4
    (batch,) = torch.utils.data.DataLoader(torch.ones(2, 3), 2, pin_memory=True, pin_memory_device="cuda")
    assert batch.is_pinned()


def what_a_tensor_says():
    x, host = torch.ones(2).cuda(), torch.ones(2)
    assert x.is_cuda and not x.is_cpu and not host.is_cuda and x.get_device() == x.device.index == 0
    for device in map(torch.device, SPELLINGS):
        assert x.device == device and device == x.device and not x.device != device  # noqa: SIM202
        assert {device: 1}[x.device] == 1 and x.device.type == device.type and host.device != device
    assert x.device != host.device and x.device != "cuda:0" and torch.device("cuda:0") != torch.device("cuda:1")
    kind = x.device.type
    assert kind == "cuda" and kind == "tarry" and kind != "cpu" and not kind != "cuda"  # noqa: SIM202
    assert kind in ("cuda", "mps") and kind in {"tarry"} and f"{kind}" == "tarry" and json.dumps(kind) == '"tarry"'
    assert (lambda: x.device.type in {"cuda", "mps"} and {"cuda": 1, "cpu": 2}[x.device.type] == 1)()
    assert str(x.device) == "cuda:0" and "cuda" in str(x.device) and str(x.device).startswith("cuda")
    assert_on_tarry(host.to(kind), host.to(str(x.device)), host.to(f"{kind}:0"))
    assert yaml.safe_dump([kind]) == yaml.dump([kind]) == "- tarry\n"
    assert type(pickle.loads(pickle.dumps(kind))) is str and copy.deepcopy(x.device) == x.device
    assert repr(torch.device("cuda", 1)) == "device(type='cuda', index=1)"

    class Subclass(torch.Tensor):
        pass

    assert x.as_subclass(Subclass).is_cuda and type(host.as_subclass(Subclass).cuda()) is Subclass
    with raises(TypeError, "immutable"):
        torch.device.answer = 42


def parts_of_a_device_name():
    x = torch.ones(2).cuda()
    text, kind = str(x.device), x.device.type
    assert text.split(":") == ["cuda", "0"] == [text[:4], text[5:]] and text.partition(":")[0] == "tarry"
    assert text.replace("cuda:", "") == text.removeprefix("cuda:") == "0" and text.find("cuda") == 0
    assert kind.lower() == "cuda" == copy.deepcopy(kind) and "cuda" in str(x.type()) and text.find("cpu") == -1
    assert_on_tarry(torch.ones(2).to(text.split(":")[0]), torch.ones(2).type(x.type().replace("Float", "Half")))
    assert torch.get_device_module(x.device).get_device_capability() == torch.cuda.get_device_capability()
    properties = torch.get_device_module(x.device).get_device_properties(0)
    assert (properties.major, properties.name) == (torch.cuda.get_device_capability()[0], torch.tarry.get_device_name())


def generators():
    first, second = (torch.Generator(device).manual_seed(3) for device in ("cuda", torch.device("cuda", 1)))
    assert_on_tarry(first, torch.Generator(device="cuda:0"), torch.Generator(0))
    assert isinstance(first, torch.Generator) and torch.Generator().device.type == "cpu"

    def draw(generator):
        return torch.randn(5, device="cuda", generator=generator).tolist()

    assert draw(first) == draw(second)
    state = first.get_state()
    copies = [first.clone_state(), copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    expected = draw(first)
    assert all(draw(other) == expected for other in (*copies, torch.Generator("cuda").set_state(state)))
    with raises(RuntimeError, "device type"):
        draw(torch.Generator())
    with raises(TypeError, ""):
        torch.Generator(1.5)

    torch.manual_seed(1)
    with torch.random.fork_rng(devices=[0]):
        inside = draw(None)
    assert draw(None) == inside


def default_device():
    with torch.device("cuda"):
        model = nn.Linear(2, 2)
        assert_on_tarry(model.weight, model(torch.ones(2)), torch.tensor(1), torch.asarray([1]))
        assert torch.get_default_device() == torch.device("cuda:0") and model.weight.is_cuda
    torch.set_default_device("cuda:1")
    try:
        assert_on_tarry(torch.rand(2), torch.arange(3).cumsum(0))
        assert torch.ones(1, device="cpu").is_cpu
        (batch,) = torch.utils.data.DataLoader(range(4), 4, shuffle=True, generator=torch.Generator("cuda"))
        assert batch.is_cuda and batch.sum() == 6
    finally:
        torch.set_default_device(None)
    assert torch.ones(1).is_cpu


def default_tensor_type():
    for kind in ("torch.cuda.DoubleTensor", torch.cuda.DoubleTensor):
        torch.set_default_tensor_type(kind)
        try:
            made = [torch.ones(2), torch.Tensor(np.ones(2)), torch.tensor([1.0]), nn.Linear(2, 2).weight]
            model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Upsample(scale_factor=2, mode="bilinear"), nn.GroupNorm(1, 2))
            optimizer = torch.optim.Adam(model.parameters())
            model(torch.randn(1, 1, 4, 4)).square().mean().backward()
            optimizer.step()
            assert "tensor(" in str(model[0].weight) and model[0].weight.isfinite().all()
        finally:
            torch.set_default_tensor_type(torch.FloatTensor)
        assert_on_tarry(*made)
        assert all(x.dtype == torch.double for x in made)
    assert torch.ones(1).is_cpu


def tensor_types():
    host = torch.tensor([1.0, 2.0])
    longs = [
        torch.cuda.LongTensor([1, 2]),
        torch.cuda.LongTensor(np.array([1, 2]), device="cuda"),
        host.type(torch.cuda.LongTensor),
        host.type("torch.cuda.LongTensor"),
        host.type(dtype="torch.cuda.LongTensor", non_blocking=True),
    ]
    for x in (*longs, host.type_as(longs[0]), host.type(longs[0].type())):
        assert_on_tarry(x)
        assert x.tolist() == [1, 2] and x.type() == "torch.cuda.LongTensor" and x.type(torch.cuda.LongTensor) is x
        assert isinstance(x, torch.cuda.LongTensor) and not isinstance(x, (torch.cuda.FloatTensor, torch.LongTensor))
    assert torch.cuda.FloatTensor(2, 3).shape == (2, 3) and torch.cuda.HalfTensor.is_cuda
    assert host.type() == "torch.FloatTensor" and x.type(torch.FloatTensor).is_cpu and x.type(torch.half).is_cuda
    assert_on_tarry(nn.Linear(2, 2).type(torch.cuda.HalfTensor).weight)
