"""Checks of a program that says "cuda" wherever a device goes. They hold on CPU devices and on GPUs.

    TARRY_AS_CUDA=1 python checks.py [CHECK ...]

It prints a line for each check. Those that need PyTorch's own CUDA kernels run only where it sees a GPU.
"""

import contextlib
import copy
import io
import json
import pickle
import re
import sys
import tempfile
import threading
import warnings
import zipfile
from pathlib import Path

import case_runner
import numpy as np
import torch
import torch.nn.functional as F
import yaml
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

SPELLINGS = ("cuda", "cuda:0", "cuda:3", torch.device("cuda"), torch.device("cuda", 1), 0, 2)


def assert_on_tarry(*values):
    """The representation of a device is not translated."""
    for value in values:
        assert repr(value.device) == "device(type='tarry', index=0)", value.device


@contextlib.contextmanager
def raises(kind, text):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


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


def saved_on_cuda(path, index):
    """Writes what PyTorch would for tensors on a GPU, where only the location in the pickle differs."""
    torch.save({"x": torch.arange(4.0)}, host := io.BytesIO())
    with zipfile.ZipFile(host) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:%d" % index))


def checkpoints():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "x.pt")
        saved_on_cuda(path, 3)
        assert torch.load(path, map_location={"cuda:3": "cpu"})["x"].is_cpu
        loaded = [torch.load(path), torch.load(path, weights_only=False), torch.load(path, {"cuda:3": "cuda:1"})]

        torch.save({"x": torch.arange(4.0)}, path)
        for location in (*SPELLINGS[:5], torch.device(1), {"cpu": "cuda"}, lambda storage, _: storage.cuda(1)):
            loaded.append(torch.load(path, map_location=location))
        loaded.append(torch.load(path, "cuda", mmap=True))

        x = torch.arange(4.0).cuda()
        for is_zip in (False, True):
            torch.save({"x": x, "on": x.device, "kind": x.device.type}, path, _use_new_zipfile_serialization=is_zip)
            loaded.append(torch.load(path, weights_only=is_zip))
            assert loaded[-1]["on"] == x.device and loaded[-1]["kind"] == "tarry"
        loaded += [copy.deepcopy({"x": x}), pickle.loads(pickle.dumps({"x": x}))]
        for state in loaded:
            assert_on_tarry(state["x"])
            assert state["x"].tolist() == [0, 1, 2, 3]

        functions = [torch.asarray, torch.Tensor.cuda, torch.Tensor.type, torch.cuda.FloatTensor]
        assert pickle.loads(pickle.dumps(functions)) == functions

        locations = []
        torch.load(path, lambda storage, location: locations.append(location) or storage)
        assert locations == ["cuda:0"]


def autocast():
    x, linear = torch.randn(4, 4).cuda(), nn.Linear(4, 4).cuda()
    assert not torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda") == torch.half
    for context, dtype in (
        (torch.autocast("cuda"), torch.half),
        (torch.autocast(x.device.type, torch.bfloat16), torch.bfloat16),
        (torch.autocast("cuda:0"), torch.half),
        (torch.autocast("tarry", torch.bfloat16), torch.bfloat16),
        (torch.cuda.amp.autocast(dtype=torch.bfloat16), torch.bfloat16),
    ):
        with context:
            assert linear(x).dtype == dtype and linear(x).softmax(0).dtype == (x.cpu() @ x.cpu()).dtype == torch.float
            assert torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
            assert torch.get_autocast_dtype("cuda") == torch.get_autocast_gpu_dtype() == dtype
            for name in ("cuda", "tarry"):
                with torch.autocast(name, enabled=False):
                    assert linear(x).dtype == torch.float and not torch.is_autocast_enabled()
            assert linear(x).dtype == dtype
        assert linear(x).dtype == torch.float and not torch.is_autocast_enabled("tarry")
    with torch.autocast("cpu"):
        assert linear(x).dtype == torch.float

    torch.set_autocast_enabled(True)
    torch.set_autocast_gpu_dtype(torch.bfloat16)
    assert (x @ x).dtype == torch.bfloat16
    torch.set_autocast_dtype(device_type="cuda", dtype=torch.half)
    assert (x @ x).dtype == torch.half
    torch.set_autocast_enabled("cuda", enabled=False)
    assert (x @ x).dtype == torch.float


def autocast_of_functions():
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float)
        def forward(context, x):
            seen.append((x @ x).dtype)
            return x.clone()

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(context, grad):
            return grad

    def block(x):
        y = F.dropout(x @ x, 0.5)
        seen.append(y.dtype)
        return y.sin()

    x = torch.randn(4, 4, device="cuda", requires_grad=True)
    with torch.autocast("cuda"):
        Square.apply(x.half()).sum().backward()
    assert seen.pop() == torch.float

    gradients = []
    for run in (block, *(lambda x, r=r: checkpoint(block, x, use_reentrant=r) for r in (False, True))):
        torch.cuda.manual_seed(0)
        x.grad = None
        with torch.autocast("cuda", torch.bfloat16):
            y = run(x)
        y.sum().backward()
        gradients.append(x.grad.cpu())
    assert set(seen) == {torch.bfloat16}
    assert_close(gradients[1:], gradients[:1] * 2, rtol=0.02, atol=0.02)


def custom_ops():
    """With no GPU the kernel gets tarry's tensors, and with a real one CUDA's."""
    if "cuda" in sys.modules["tarry"].devices()[0] and not has_real_gpu():
        return

    @torch.library.custom_op("checks::shifted", mutates_args=(), device_types="cuda")
    def shifted(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return x + torch.ones(3, dtype=x.dtype, device="cuda") + torch.ones(3, dtype=x.dtype).cuda()

    library = torch.library.Library("checks", "FRAGMENT")
    library.define("doubled(Tensor x) -> Tensor")
    library.impl("doubled", lambda x: x * 2, "CUDA")
    torch.library.register_autocast(shifted, "cuda", torch.half)
    torch.library.register_autocast("checks::doubled", "cuda", torch.bfloat16, lib=library)
    x = torch.arange(3.0).cuda()
    for op, values, dtype in ((shifted, [2, 3, 4], torch.half), (torch.ops.checks.doubled, [0, 2, 4], torch.bfloat16)):
        assert_on_tarry(y := op(x))
        assert y.tolist() == values and y.dtype == torch.float
        with torch.autocast("cuda"):
            assert op(x).dtype == dtype
    with raises(NotImplementedError, "CPU"):
        shifted(x.cpu())


class Spelled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        y = self.linear(x.cuda()) + torch.ones(3, device="cuda")
        return y.to("cuda:0") * torch.full_like(y, 2, device=torch.device("cuda"))


def scripts_and_graphs():
    model, x = Spelled(), torch.randn(2, 3)
    expected = (model.linear(x) + 1) * 2
    runs = [torch.fx.symbolic_trace(model.cuda()), torch.export.export(model, (x,)).module()]
    if hasattr(torch.jit, "script"):  # PyTorch 2.16 has no TorchScript.
        torch.jit.save(torch.jit.script(copy.deepcopy(model).cpu()), file := io.BytesIO())
        loaded = torch.jit.load(io.BytesIO(file.getvalue()), map_location="cuda:1")
        runs += [torch.jit.script(model), loaded, torch.jit.trace(model, x)]
    for run in runs:
        for _ in range(3):  # TorchScript optimises a function that it has run.
            assert_on_tarry(y := run(x))
        assert_close(y.cpu(), expected)


def compiled():
    def function(x, device, kind):
        assert x.is_cuda and x.device == device and "cuda" in str(x.device) and x.type() == "torch.cuda.FloatTensor"
        assert "cuda" == x.device.type and x.device.type in ("cuda", "mps")  # noqa: SIM300
        assert str(x.device).startswith("cuda") and x.device.type in {"cuda", "mps"}
        if x.device.type == "cuda":
            x = x + torch.ones(3, device="cuda") + torch.ones(3).cuda() + torch.ones(3).to(device)
            x = x + torch.asarray([1.0], device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            y = x @ x.t()
            assert isinstance(x.device.type, str) and x.device.type != "mps" and kind == "cuda"
            with torch.autocast(x.device.type, enabled=False):
                z = x @ x.t().to(kind)
        return y, z, x.type(torch.cuda.HalfTensor), x.new(1).zero_(), torch.is_autocast_enabled()

    x, device = torch.randn(2, 3).cuda(), torch.device("cuda:0")
    expected = function(x, device, x.device.type)
    for backend in ("inductor", "aot_eager"):
        fast = torch.compile(function, fullgraph=True, backend=backend)
        assert_close(fast(x, device, x.device.type), expected)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_close(fast(x, device, x.device.type), expected)

    model = Spelled().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    with torch.autocast("cuda"):
        assert_close(y := torch.compile(model, mode="reduce-overhead")(x.cpu()), model(x))
    y.sum().backward()
    torch.compile(optimizer.step)()
    assert model.linear.weight.isfinite().all()


def real_cuda_stays_within_reach():
    """As tarry's fallbacks reach it. With no GPU, it is CUDA that refuses."""
    for make in (lambda: torch.zeros(2, device="cuda:0"), lambda: torch.ones(2).to("cuda:0")):
        with sys.modules["tarry._core.stand_in"].real_cuda():
            try:
                outcome = repr(make().device)
            except RuntimeError as error:
                outcome = str(error)
        assert "type='cuda'" in outcome or "NVIDIA" in outcome or "CUDA" in outcome, outcome
        assert_on_tarry(make())


def translations_are_counted():
    stand_in = sys.modules["tarry._core.stand_in"]
    before = stand_in.counts().copy()
    with torch.autocast("cuda"):
        (torch.ones(1, device="cuda") + torch.ones(1).cuda()).to("tarry")
    assert stand_in.counts() - before == {stand_in.DEVICE: 2, 'torch.autocast("cuda")': 1}


# --- With PyTorch's own CUDA kernels. ---


def has_real_gpu():
    return torch._C._has_cuda and torch._C._cuda_getDeviceCount() > 0 and "cuda" in sys.modules["tarry"].devices()[0]


def fallbacks_run_on_cuda():
    """These ops have no rule. Their CUDA kernels allocate results and scratch memory."""
    x = torch.randn(8, 8, dtype=torch.cfloat)
    for function in (lambda x: x.prod(0), lambda x: x.t().cumprod(1), torch.linalg.inv):
        assert_on_tarry(y := function(x.cuda()))
        assert_close(y.cpu(), function(x), rtol=1e-3, atol=1e-3)
    small = x.real.cuda().to(torch.float8_e4m3fn).float()
    assert_close(small.cpu(), x.real.to(torch.float8_e4m3fn).float())
    report = sys.modules["tarry"].explain()
    assert "CUDA kernel" in report, report
    assert_on_tarry(torch.ones(1, device="cuda"))


def seeds_reach_cuda_kernels():
    @torch.library.custom_op("checks::noise", mutates_args=(), device_types="cuda")
    def noise(x: torch.Tensor) -> torch.Tensor:
        return torch.rand_like(x)

    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append([noise(torch.ones(4).cuda()).tolist() for _ in range(2)])
    assert draws[0] == draws[1] != draws[2] and draws[0][0] != draws[0][1]
    # The recomputation must draw what the forward pass drew.
    x = torch.ones(4, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: x * noise(x.detach()), x, use_reentrant=False)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()


def foreign_arrays_come_to_tarry():
    with sys.modules["tarry._core.stand_in"].real_cuda():
        real = torch.arange(6.0, device="cuda").view(2, 3).t()
    assert repr(real.device) == "device(type='cuda', index=0)"

    class Array:
        """As CuPy would offer it."""

        __cuda_array_interface__ = real.__cuda_array_interface__
        __dlpack_device__ = real.__dlpack_device__

        def __dlpack__(self, **_):
            return torch.to_dlpack(real)

    for x in (torch.from_dlpack(Array()), torch.as_tensor(Array(), device="cuda"), real.cuda()):
        assert_on_tarry(x)
        assert x.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert_on_tarry(back := torch.from_dlpack(torch.to_dlpack(x * 2)))
    assert back.sum().item() == 30


def parts_of_a_device_name():
    x = torch.ones(2).cuda()
    text, kind = str(x.device), x.device.type
    assert text.split(":") == ["cuda", "0"] == [text[:4], text[5:]] and text.partition(":")[0] == "tarry"
    assert text.replace("cuda:", "") == text.removeprefix("cuda:") == "0" and text.find("cuda") == 0
    assert kind.lower() == "cuda" == copy.deepcopy(kind) and "cuda" in str(x.type()) and text.find("cpu") == -1
    assert_on_tarry(torch.ones(2).to(text.split(":")[0]), torch.ones(2).type(x.type().replace("Float", "Half")))
    assert torch.get_device_module(x.device).get_device_capability() == torch.cuda.get_device_capability()


def saved_models_name_cuda():
    x = torch.ones(2, 2).cuda()
    model = nn.Linear(2, 2).cuda()
    function = torch.jit.trace(lambda y: y + torch.ones(2, device=y.device), x)
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("module", "function", "program.pt2", "device")]
        torch.jit.save(torch.jit.script(model), paths[0])
        function.save(str(paths[1]))
        torch.export.save(torch.export.export(model, (x,)), paths[2])
        torch.save({"on": x.device}, paths[3])
        for path in paths:
            with zipfile.ZipFile(path) as archive:
                content = b"".join(map(archive.read, archive.namelist()))
            assert b"cuda" in content and not re.search(rb'tarry(:0|"|q)', content), path
        assert_close(torch.jit.load(paths[0])(x), model(x))
        assert_close(torch.jit.load(paths[1])(x), x + 1)
        assert_close(torch.export.load(paths[2]).module()(x), model(x))


def products_with_out_dtype():
    a, b = torch.randn(2, 3, 40).half().cuda(), torch.randn(2, 40, 4).half().cuda()
    addend, exact = torch.randn(3, 4).cuda(), (a.cpu().float() @ b.cpu().float()).cuda()
    assert_close(torch.bmm(a, b, out_dtype=torch.float), exact)
    assert_close(torch.mm(a[0], b[0], out_dtype=torch.float), exact[0])
    assert_close(torch.addmm(addend, a[0], b[0], out_dtype=torch.float, alpha=2), addend + 2 * exact[0])
    assert_close(torch.baddbmm(addend.expand(2, 3, 4), a, b, out_dtype=torch.float, beta=2), 2 * addend + exact)


CHECKS = (
    factories,
    factories_from_a_tensor,
    sparse_tensors,
    moves,
    storages,
    pinned_memory,
    what_a_tensor_says,
    parts_of_a_device_name,
    generators,
    default_device,
    default_tensor_type,
    tensor_types,
    checkpoints,
    saved_models_name_cuda,
    products_with_out_dtype,
    autocast,
    autocast_of_functions,
    custom_ops,
    scripts_and_graphs,
    compiled,
    real_cuda_stays_within_reach,
    translations_are_counted,
)
CHECKS_OF_REAL_GPUS = (fallbacks_run_on_cuda, seeds_reach_cuda_kernels, foreign_arrays_come_to_tarry)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Many of these spellings are deprecated.
    checks = CHECKS + (CHECKS_OF_REAL_GPUS if has_real_gpu() else ())
    sys.exit(case_runner.run({check.__name__: check for check in checks}, sys.argv[1:]))
