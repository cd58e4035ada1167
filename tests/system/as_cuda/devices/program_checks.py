"""Files, autocast, custom ops and compiled code that say "cuda"."""

import copy
import io
import pickle
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import torch
import torch.nn.functional as F
from device_assertions import SPELLINGS, assert_on_tarry, has_real_gpu, raises
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def _saved_on_cuda(path, index):
    """Writes what PyTorch would for tensors on a GPU, where only the location in the pickle differs."""
    torch.save({"x": torch.arange(4.0)}, host := io.BytesIO())
    with zipfile.ZipFile(host) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:%d" % index))


def checkpoints():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "x.pt")
        _saved_on_cuda(path, 3)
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


def saved_models_name_cuda():
    # PyTorch 2.16 has TorchScript only under these names.
    from torch.jit._script import script
    from torch.jit._serialization import load, save
    from torch.jit._trace import trace

    x = torch.ones(2, 2).cuda()
    model = nn.Linear(2, 2).cuda()
    function = trace(lambda y: y + torch.ones(2, device=y.device), x)
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("module", "function", "program.pt2", "device")]
        save(script(model), paths[0])
        function.save(str(paths[1]))
        torch.export.save(torch.export.export(model, (x,)), paths[2])
        torch.save({"on": x.device}, paths[3])
        for path in paths:
            with zipfile.ZipFile(path) as archive:
                content = b"".join(map(archive.read, archive.namelist()))
            assert b"cuda" in content and not re.search(rb'tarry(:0|"|q)', content), path
        assert_close(load(paths[0])(x), model(x))
        assert_close(load(paths[1])(x), x + 1)
        assert_close(torch.export.load(paths[2]).module()(x), model(x))


def products_with_out_dtype():
    a, b = torch.randn(2, 3, 40).half().cuda(), torch.randn(2, 40, 4).half().cuda()
    addend, exact = torch.randn(3, 4).cuda(), (a.cpu().float() @ b.cpu().float()).cuda()
    assert_close(torch.bmm(a, b, out_dtype=torch.float), exact)
    assert_close(torch.mm(a[0], b[0], out_dtype=torch.float), exact[0])
    assert_close(torch.addmm(addend, a[0], b[0], out_dtype=torch.float, alpha=2), addend + 2 * exact[0])
    assert_close(torch.baddbmm(addend.expand(2, 3, 4), a, b, out_dtype=torch.float, beta=2), 2 * addend + exact)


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
