"""Kernels of other libraries on tarry's buffers, pinned batches, and giving memory back."""

import ctypes
import functools
import importlib.util
import os
import tempfile
import warnings
from pathlib import Path

import tarry
import torch
import torch.nn.functional as F
from tarry._core import native

from checks.early_launch import CLASSES, Twins, assert_counts, batch, read_before_backward, read_last
from checks.support import assert_near, mark

LEGACY_STREAM = ctypes.c_void_p(1)
# to[i] = from[i] + 1, with a thread for each element.
PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry successor(.param .u64 source, .param .u64 target)
{
  .reg .b32 %r<2>;
  .reg .f32 %f<3>;
  .reg .b64 %rd<6>;
  ld.param.u64 %rd1, [source];
  ld.param.u64 %rd2, [target];
  mov.u32 %r1, %tid.x;
  mul.wide.u32 %rd3, %r1, 4;
  add.s64 %rd4, %rd1, %rd3;
  add.s64 %rd5, %rd2, %rd3;
  ld.global.f32 %f1, [%rd4];
  add.rn.f32 %f2, %f1, 0f3F800000;
  st.global.f32 [%rd5], %f2;
  ret;
}
"""
TRITON_SOURCE = """
import triton
import triton.language as tl


@triton.jit
def add(x, y, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < count) + tl.load(y + at, at < count), at < count)
"""


@functools.cache
def driver():
    """The driver, with the first GPU's primary context current."""
    library = ctypes.CDLL(os.path.join(os.environ.get("TARRY_CUDA_LIBRARY_DIR", ""), "libcuda.so.1"))
    context = ctypes.c_void_p()
    assert not library.cuInit(0) and not library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not library.cuCtxSetCurrent(context)
    return library


@functools.cache
def successor_kernel():
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    assert not driver().cuModuleLoadDataEx(ctypes.byref(module), PTX, 0, None, None)
    assert not driver().cuModuleGetFunction(ctypes.byref(function), module, b"successor")
    return function


def launch_successor(source, target, count):
    """Launches on the default stream, and does not wait."""
    words = ctypes.c_uint64(source), ctypes.c_uint64(target)
    parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, words))
    assert not driver().cuLaunchKernel(successor_kernel(), 1, 1, 1, count, 1, 1, 0, LEGACY_STREAM, parameters, None)


@functools.cache
def extension():
    """An op with a CUDA kernel alone."""
    library = torch.library.Library("extension", "DEF")
    library.define("successor(Tensor x, Tensor(a!) out) -> ()")
    library.impl("successor", lambda x, out: launch_successor(x.data_ptr(), out.data_ptr(), x.numel()), "CUDA")
    return library, torch.ops.extension.successor


def run_on_cuda(function, *expected_ops):
    """Calls `function`, whose fallbacks must all run on CUDA kernels."""
    tarry.reset_metrics()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = function()
    assert set(tarry.metrics()["fallbacks"]) == set(expected_ops), tarry.explain()
    section = tarry.explain().partition("Fell back to PyTorch's CUDA kernels:")[2].partition("Fell back")[0]
    assert all(op in section for op in expected_ops), tarry.explain()
    tarry.reset_metrics()
    return result


def ramp():
    return torch.arange(24.0).view(4, 6)


def everywhere(x):
    """`x` as each device has its own part of it."""
    return (tarry.shard(x, 0) * 1).cpu()


def lent_to_an_extension():
    successor = extension()[1]
    inputs = [tarry.replicate(ramp().to("tarry") * 1), *(tarry.shard(ramp().to("tarry"), dim) for dim in (0, 1))]
    outputs = [torch.empty(4, 6, device="tarry") for _ in inputs]
    twins = [x.clone() for x in inputs]

    def calls():
        for x, out in zip(inputs, outputs, strict=True):
            successor(x, out)
            successor(x, x)
            successor(x, x)

    mark("lending")
    run_on_cuda(calls, "extension::successor")
    mark("checking")
    for x, out, twin in zip(inputs, outputs, twins, strict=True):
        for tensor, added in ((x, 2), (out, 1), (twin, 0)):
            assert torch.equal(everywhere(tensor), ramp() + added)


def launched_on_addresses():
    """As Triton does: nothing tells tarry of the launch."""
    x, out = tarry.shard(ramp().to("tarry") * 2, 0), torch.empty(4, 6, device="tarry")
    earlier, expected = x + 0, ramp() * 2
    address = x.data_ptr()
    for _ in range(3):
        launch_successor(x.data_ptr(), out.data_ptr(), 24)
        x.add_(out)
        launch_successor(x.data_ptr(), x.data_ptr(), 24)
        expected = 2 * expected + 2
        assert torch.equal(everywhere(x), expected)
    assert x.data_ptr() == address and torch.equal(earlier.cpu(), ramp() * 2)

    assert x.t().__cuda_array_interface__["data"] == (address, False)
    assert x.__cuda_array_interface__["shape"] == (4, 6) and x.__dlpack_device__() == (2, 0)
    x.zero_()
    launch_successor(address, address, 24)
    assert torch.equal(everywhere(x), torch.ones(4, 6))


def launched_within_a_step():
    """The step has started on the device by then, and its rest must wait for the kernel."""
    twins, scale = Twins(), torch.zeros(CLASSES, device="tarry")
    scales = {"tarry": scale, "cpu": scale.cpu()}

    def step(model, optimizer, x, labels):
        optimizer.zero_grad()
        logits = model(x)
        if x.is_cpu:
            scales["cpu"] += 1
        else:
            launch_successor(scale.data_ptr(), scale.data_ptr(), CLASSES)
        loss = F.cross_entropy(logits * scales[x.device.type], labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    twins.warm(step)
    twins.run(step)
    assert_counts(executions=1, early_launches=1)
    twins.check()


def adopted_memory():
    """What the shim does with the result of a CUDA kernel, through the C API."""

    class View(ctypes.Structure):
        _fields_ = (
            *[("storage", ctypes.c_void_p), ("dtype", ctypes.c_int), ("rank", ctypes.c_int32)],
            *[("sizes", ctypes.c_void_p), ("strides", ctypes.c_void_p), ("offset", ctypes.c_int64)],
        )

    class Memory(ctypes.Structure):
        _fields_ = [(name, ctypes.c_void_p) for name in ("data", "release", "context")]

    x, y = ramp().to("tarry"), torch.empty(4, 6, device="tarry")
    block, taken, releases = ctypes.c_uint64(), ctypes.c_int32(), (ctypes.c_int * 64)()
    assert not driver().cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(96))
    launch_successor(x.data_ptr(), block.value, 24)
    # A semaphore counts the releases, since they must not wait for the interpreter.
    libc = ctypes.CDLL(None)
    libc.sem_init(releases, 0, 0)
    sizes, strides = (ctypes.c_int64 * 2)(4, 6), (ctypes.c_int64 * 2)(6, 1)
    float32 = 8
    view = View(torch.ops.tarry.storage_handle(y), float32, 2, ctypes.addressof(sizes), ctypes.addressof(strides), 0)
    memory = Memory(block.value, ctypes.cast(libc.sem_post, ctypes.c_void_p), ctypes.addressof(releases))
    assert not native.core.tarry_adopt(ctypes.byref(view), memory, None, ctypes.byref(taken)) and taken
    assert torch.equal(everywhere(y), ramp() + 1) and y.data_ptr() == block.value and libc.sem_trywait(releases)
    del y
    torch.tarry.empty_cache()
    assert not libc.sem_trywait(releases) and libc.sem_trywait(releases) and not driver().cuMemFree_v2(block)


def pinned_batches():
    pinned = torch.ones(128, 256).pin_memory()
    flags = ctypes.c_uint()
    assert pinned.is_pinned() and not pinned.clone().is_pinned()
    assert not driver().cuMemHostGetFlags(ctypes.byref(flags), ctypes.c_void_p(pinned.data_ptr()))

    def read_something_else():
        assert torch.ones(1, device="tarry").item() == 1

    def query():
        event = torch.tarry.Event()
        event.record()
        while not event.query():
            pass

    # The program may overwrite a batch after a blocking copy, or after any wait.
    for value, wait in enumerate([None, torch.tarry.synchronize, read_something_else, query]):
        x = pinned.fill_(value).to("tarry", non_blocking=wait is not None)
        if wait:
            wait()
        pinned.fill_(-1)
        assert torch.equal(everywhere(x), torch.full((128, 256), float(value)))

    # A block that the program has dropped is not reused before its transfer ends.
    loader = torch.utils.data.DataLoader(torch.arange(6.0)[:, None].expand(6, 2**14), 1, pin_memory=True)
    sent = [rows.to("tarry", non_blocking=True) for rows in loader if rows.is_pinned()]
    assert [x.mean().item() for x in sent] == list(range(6))

    mark("pinned")
    assert (pinned.to("tarry", non_blocking=True) * 2)[5, 5].item() == -2
    mark(f"batch at {pinned.data_ptr()}")
    (x + 1).sum().item()


def pinned_training():
    """One pinned buffer serves every step, and the steps still start early."""
    for train, reads in ((read_last, 1), (read_before_backward, 2)):
        twins, pinned = Twins(), [x.pin_memory() for x in batch()]
        for _ in range(8):
            tarry.reset_metrics()
            inputs = batch()
            sent = [buffer.copy_(x).to("tarry", non_blocking=True) for buffer, x in zip(pinned, inputs, strict=True)]
            for model, optimizer, arguments in zip(twins.models, twins.optimizers, (sent, inputs), strict=True):
                train(model, optimizer, *arguments)
        assert_counts(early_launches=1, early_reads=reads, wrong_guesses=0)
        twins.check()


def emptied_cache():
    x = torch.ones(2**18, device="tarry")
    assert (x + 1)[0].item() == 2
    del x
    mark("emptying")
    torch.tarry.empty_cache()
    mark("after emptying")
    assert_near(ramp().to("tarry") * 2, ramp() * 2, 0)


def nms_on_cuda():
    import torchvision

    corners = torch.rand(500, 2) * 50
    boxes, scores = torch.cat([corners, corners + 5 + torch.rand(500, 2) * 20], 1), torch.randperm(500).float()
    kept = run_on_cuda(
        lambda: torchvision.ops.nms(boxes.to("tarry") * 2, scores.to("tarry"), 0.5) + 1, "torchvision::nms"
    )
    assert torch.equal(kept.cpu(), torchvision.ops.nms(boxes * 2, scores, 0.5) + 1)


def aten_on_cuda():
    """No op has a rule for 8-bit floats."""
    x = torch.randn(64, 33)
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            actual = run_on_cuda(lambda: (x.to("tarry") * 2).to(torch.float8_e4m3fn).float() + 1, "aten::copy_")
        assert torch.equal(actual.cpu(), (x * 2).to(torch.float8_e4m3fn).float() + 1)


def invalid_calls():
    """CUDA's kernels would give a number for the first, and spoil the GPU's context for the second."""
    for call in (lambda x: x.to(torch.int8) // 256, lambda x: torch._assert_async(x[0])):
        try:
            with warnings.catch_warnings(action="ignore"):
                call(torch.arange(2).to("tarry"))
        except RuntimeError:
            assert torch.arange(3).to("tarry").sum().item() == 3
        else:
            raise AssertionError("an invalid call went unnoticed")
    tarry.reset_metrics()


def triton_on_tarry():
    with tempfile.TemporaryDirectory() as directory:
        # Triton reads a kernel's source from its file.
        (path := Path(directory, "triton_kernel.py")).write_text(TRITON_SOURCE)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        x, y = torch.randn(100_000), torch.randn(100_000)
        on_device, out = x.to("tarry"), torch.empty(100_000, device="tarry")
        for _ in range(3):
            module.add[(98,)](on_device, y.to("tarry") * 2, out, 100_000, BLOCK=1024)
            on_device.sub_(out / 4)
            x = x - (x + y * 2) / 4
    assert_near(on_device, x, 1e-6)


def exchanged_with_cuda():
    x = ramp().to("tarry") * 2
    shared = torch.from_dlpack(x.__dlpack__())
    assert shared.is_cuda and shared.data_ptr() == x.data_ptr()
    shared += 1
    x *= 3
    expected = (ramp() * 2 + 1) * 3
    assert torch.equal(shared.cpu(), expected) and torch.equal(x.t().to("cuda").cpu(), expected.t())
    source = ramp().cuda()
    arrived = [torch.from_dlpack(source.t(), device="tarry").t(), source.to("tarry", torch.float64)]
    source.zero_()
    assert all(torch.equal(everywhere(tensor).float(), ramp()) for tensor in arrived)


CHECKS = (
    lent_to_an_extension,
    launched_on_addresses,
    launched_within_a_step,
    adopted_memory,
    pinned_batches,
    pinned_training,
    emptied_cache,
)
CHECKS_OF_REAL_GPUS = (nms_on_cuda, aten_on_cuda, invalid_calls, triton_on_tarry, exchanged_with_cuda)
