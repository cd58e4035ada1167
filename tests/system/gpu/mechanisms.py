"""Checks the GPU's fast paths against PyTorch's CPU kernels, on real GPUs or simulated ones.

    mechanisms.py CHECK...
    mechanisms.py checks.TOPIC...    (all the checks of that module which this GPU can run)

Under the simulator's journal each check also marks its phases there, for the tests beside this file.
"""

import copy
import ctypes
import functools
import importlib
import os
import sys
import threading
import traceback

import checks
import tarry
import torch
import torch.nn.functional as F
from checks.support import assert_near, mark
from torch import nn


def check_attention(
    dtype, depth, queries, keys, *, heads=(2, 2), batch=1, causal=False, mask=None, scale=None, reference=torch.float64
):
    # As a projection gives them: the heads are interleaved, and keys and values share a tensor.
    inputs = torch.randn(batch, queries, heads[0], depth), torch.randn(batch, keys, 2, heads[1], depth)
    gradient = torch.randn(batch, heads[0], queries, depth).to(dtype)

    def attend(device, precision):
        query, pair = (x.to(dtype).to(device, precision, copy=True).requires_grad_() for x in inputs)
        key, value = pair.permute(2, 0, 3, 1, 4)
        bias = mask if mask is None or mask.dtype == torch.bool else mask.to(dtype).to(precision)
        bias = None if bias is None else bias.to(device)
        output = F.scaled_dot_product_attention(
            query.transpose(1, 2), key, value, bias, is_causal=causal, scale=scale, enable_gqa=heads[0] != heads[1]
        )
        output.backward(gradient.to(device, precision))
        return output.detach(), query.grad, *pair.grad.unbind(2)

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = attend("cpu", reference)
    # Four roundings of the type in which products are taken; in f32, sums and exponentials matter too.
    tf32 = dtype == torch.float32 and torch.backends.cuda.matmul.allow_tf32
    tolerance = 2**-8 if tf32 else 1e-5 if dtype == torch.float32 else 2 * torch.finfo(dtype).eps
    for name, got, want in zip(("output", "query", "key", "value"), attend("tarry", dtype), expected, strict=True):
        assert_near(got, want, tolerance, f"{name} for {dtype}, depth {depth}, {queries} by {keys}")


def attention():
    check_attention(torch.bfloat16, 64, 150, 150, causal=True, batch=2)
    check_attention(torch.bfloat16, 64, 3, 70, causal=True)
    padding = torch.rand(3, 1, 37, 45) > 0.3
    padding[1, :, 5], padding[2, :, :, :40] = False, False
    check_attention(torch.float32, 16, 37, 45, heads=(4, 2), batch=3, mask=padding, scale=-0.4)
    check_attention(torch.float32, 5, 9, 11, batch=3, causal=True)  # This depth is padded.
    # Such a mask leaves nothing of the scores in float32, which the reference must therefore use too.
    swamping = torch.zeros(7, 11).masked_fill(torch.rand(7, 11) < 0.5, -1e9)
    swamping[2], swamping[4] = -1e9, torch.finfo(torch.float32).min
    swamping[0], swamping[3], swamping[5] = -2e8, -1e7, 3e6
    for depth in (16, 5):
        check_attention(torch.float32, depth, 7, 11, mask=swamping, reference=torch.float32)


def attention_in_full():
    """Each way to multiply, with each size of tile."""
    cases = (
        (torch.float16, False, 32, {"causal": True}),
        (torch.float16, False, 80, {}),
        (torch.bfloat16, False, 128, {"causal": True}),
        (torch.bfloat16, False, 64, {"mask": torch.randn(140, 75)}),
        (torch.float32, False, 64, {"causal": True}),
        (torch.float32, False, 128, {"mask": torch.randn(1, 75)}),
        (torch.float32, True, 40, {}),
    )
    for dtype, tf32, depth, options in cases:
        torch.backends.cuda.matmul.allow_tf32 = tf32
        check_attention(dtype, depth, 140, 75, heads=(1, 1), **options)
    torch.backends.cuda.matmul.allow_tf32 = False


def attention_with_dropout():
    """With an identity matrix for values, the output is the weights, and so shows which of them were dropped."""
    length, share = 64, 0.25
    inputs, gradient = torch.randn(2, 2, 3, length, length).unbind(), torch.randn(2, 3, length, length)
    for dtype, tolerance in ((torch.float32, 1e-5), (torch.bfloat16, 2**-5)):
        moved = [x.to("tarry", dtype).requires_grad_() for x in inputs]
        value = torch.eye(length).expand_as(gradient).to("tarry", dtype)
        output = F.scaled_dot_product_attention(*moved, value, dropout_p=share)
        output.backward(gradient.to("tarry", dtype))
        kept = output.detach().cpu() != 0
        assert abs(kept.float().mean() - (1 - share)) < 0.02

        query, key = exact = [x.to(dtype).double().requires_grad_() for x in inputs]
        expected = (query @ key.mT / length**0.5).softmax(-1) * kept / (1 - share)
        expected.backward(gradient.to(dtype).double())
        for got, want in ((output, expected), *((x.grad, y.grad) for x, y in zip(moved, exact, strict=True))):
            assert_near(got.detach(), want.detach(), tolerance, f"dropout for {dtype}")


def attention_over_many_keys():
    """Tensor cores truncate their sums, which must not add up along the keys."""
    query, key, value = torch.randn(1, 1, 16, 8) / 4, torch.randn(1, 1, 4096, 8), torch.rand(1, 1, 4096, 8) + 1
    expected = F.scaled_dot_product_attention(query.double(), key.double(), value.double())
    assert_near(F.scaled_dot_product_attention(query.to("tarry"), key.to("tarry"), value.to("tarry")), expected, 4e-6)


def scores_are_never_stored():
    length = 512
    x = torch.randn(1, 1, length, 16).to("tarry", torch.bfloat16).requires_grad_()
    mark("uploaded")
    tarry.reset_metrics()
    F.scaled_dot_product_attention(x, x, x, is_causal=True).sum().backward()
    assert x.grad.isfinite().all()
    assert tarry.metrics()["peak_bytes"] < length * length


class Trainer:
    """Trains a model on the device and on the CPU."""

    def __init__(self, width, depth=1):
        layers = [m for _ in range(depth) for m in (nn.Linear(width, width), nn.LayerNorm(width), nn.GELU())]
        self.reference = nn.Sequential(*layers, nn.Linear(width, 8))
        self.model = copy.deepcopy(self.reference).to("tarry")
        self.optimizers = [torch.optim.SGD(m.parameters(), lr=0.1, momentum=0.5) for m in (self.model, self.reference)]
        self.losses = []

    def step(self, x, labels, on_cpu_too=True):
        losses = []
        for model, optimizer in zip((self.model, self.reference)[: 1 + on_cpu_too], self.optimizers, strict=False):
            device = model[0].weight.device
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + len(self.losses))
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        self.losses.append(losses)  # So no two losses have one address.

    def check(self):
        for got, want in [*self.losses, *zip(self.model.parameters(), self.reference.parameters(), strict=True)]:
            assert_near(got.detach(), want.detach(), 1e-4)


def train(name, trainers, rows, steps=8, runs_ahead=False):
    """The last two steps are marked. Which memory a step finds free is left to chance only if the host `runs_ahead`."""
    width = trainers[0].reference[0].in_features
    for step in range(steps):
        if step == steps - 2:
            mark(name)
        for trainer in trainers:
            # As if the step before were still running, which keeps its gradients alive.
            gradients = [parameter.grad for parameter in trainer.model.parameters() if len(trainers) == 1]
            trainer.step(torch.randn(rows, width), torch.randint(8, (rows,)))
            tarry.sync(wait=not runs_ahead)
            del gradients
    mark("checking")
    for trainer in trainers:
        trainer.check()


def replay():
    first, second = Trainer(32, 3), Trainer(32, 3)
    train("one model", [first], 520)
    train("two models", [first, second], 520)
    try:
        first.step(torch.randn(520, 32), torch.full((520,), 8), on_cpu_too=False)
        mark("never")
    except IndexError:
        del first.losses[16:]
    else:
        raise AssertionError("a bad label went unnoticed")
    train("after a fault", [first], 520)
    train("running ahead", [first], 520, runs_ahead=True)

    # Each is overwritten in place and then kept, so a donor moves.
    originals = torch.randn(8, 20, 40)
    kept = []
    for step, original in enumerate(originals):
        mark("moving donors" if step > 5 else "checking")
        kept.append(original.to("tarry"))
        kept[-1].sub_(kept[-1].sum(0).max())
    mark("checking")
    assert_near(torch.stack(kept), originals - originals.sum(1, keepdim=True).amax(2, keepdim=True), 1e-5)


def overlap():
    """A gradient of 1 MiB is all-reduced beside other work."""
    trainer = Trainer(512, 2)
    for weight in trainer.model.parameters():  # With so small a batch, tarry would rather split them.
        weight.data = tarry.replicate(weight.data)
    train("warm", [trainer], 16, steps=7)


def uploads():
    """Each batch is overwritten on the host at once, and some are dropped, read back or used late."""
    host, late, results = torch.empty(1031, 768), [], []
    for step in range(8):
        mark("uploaded early" if step == 7 else "warming")
        host.copy_(torch.arange(1031)[:, None] + step)
        batch = host.to("tarry")
        host.fill_(-1)
        host.to("tarry")
        if step % 3 == 0:
            late.append(host.to("tarry"))
            assert torch.equal(late[-1].cpu(), host)
        results.append(batch.amin(1))
    mark("checking")
    assert torch.equal(torch.stack(results).cpu(), torch.arange(1031.0) + torch.arange(8)[:, None])
    assert torch.stack(late).amax().item() == -1


def libraries():
    x, linear = torch.randn(512, 256), nn.Linear(256, 512).requires_grad_(False)
    images, convolution = torch.randn(4, 64, 24, 24), nn.Conv2d(64, 64, 3, bias=False)
    for math, tolerance in (("f32", 1e-5), ("tf32", 2**-9), ("bf16", 2**-6)):
        mark(math)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = math == "tf32"
        with torch.autocast("tarry", torch.bfloat16, enabled=math == "bf16"):
            assert_near(copy.deepcopy(linear).to("tarry")(x.to("tarry")), linear(x), tolerance, math)
            convolution.zero_grad()
            moved = copy.deepcopy(convolution).to("tarry")
            moved(images.to("tarry")).float().square().sum().backward()
        convolution(images).square().sum().backward()
        assert_near(moved.weight.grad, convolution.weight.grad, tolerance, math)
    torch.backends.cuda.matmul.allow_tf32 = False


def check_with_gradients(function, *inputs, dtype=torch.float32, what=""):
    """Compares `function` and its gradients with the same in float64 on the CPU."""

    def run(device, precision):
        leaves = [x.to(dtype).to(device, precision, copy=True).requires_grad_() for x in inputs]
        output = function(*leaves)
        output.backward(torch.arange(output.numel()).cos().view(output.shape).to(dtype).to(device, precision))
        return output.detach(), *(leaf.grad for leaf in leaves)

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    tolerance = max(4 * torch.finfo(dtype).eps, 1e-5)
    for got, want in zip(run("tarry", dtype), run("cpu", torch.float64), strict=True):
        assert_near(got, want, tolerance, f"{what} in {dtype}")


def odd_products():
    """Sizes for which cuBLASLt may have no algorithm."""
    for dtype in (torch.float32, torch.bfloat16):
        check_with_gradients(F.linear, *map(torch.randn, ((70, 33), (37, 33), 37)), dtype=dtype, what="an odd bias")
        for m, k, n in ((1, 300, 70), (70, 1, 300), (300, 70, 1)):
            check_with_gradients(torch.mm, torch.randn(m, k), torch.randn(k, n), dtype=dtype, what=f"{m}, {k}, {n}")
        # Small whole numbers, whose products are exact.
        lhs, rhs = torch.randint(4, (2, 65536 + 77, 5, 5)).to(dtype)
        assert torch.equal((lhs.to("tarry") @ rhs.to("tarry")).cpu(), (lhs.float() @ rhs.float()).to(dtype))


def layers():
    """A linear layer and a convolution, with sums both short and long."""
    convolve = functools.partial(F.conv2d, stride=(2, 1), padding=1, dilation=(1, 2), groups=2)
    for dtype in (torch.float32, torch.bfloat16):
        check_with_gradients(F.linear, *map(torch.randn, ((9, 300), (16, 300), 16)), dtype=dtype, what="linear")
        check_with_gradients(torch.bmm, torch.randn(11, 6, 7), torch.randn(11, 7, 5), dtype=dtype, what="bmm")
        check_with_gradients(convolve, torch.randn(19, 16, 8, 7), torch.randn(8, 8, 3, 3), dtype=dtype, what="conv2d")


def odd_vocabulary():
    """GPT-2's vocabulary size, whose rows of logits are not aligned."""
    labels = torch.randint(50257, (6,))

    def loss(x, weight):
        return F.cross_entropy(F.linear(x, weight), labels.to(x.device))

    for dtype in (torch.float32, torch.bfloat16):
        check_with_gradients(loss, torch.randn(6, 8), torch.randn(50257, 8) / 4, dtype=dtype, what="the loss")


def interrupted_captures():
    """Another thread waits for the whole device, as `torch.cuda.synchronize()` does, during the first steps."""
    driver = ctypes.CDLL(os.path.join(os.environ.get("TARRY_CUDA_LIBRARY_DIR", ""), "libcuda.so.1"))
    trainer, done = Trainer(32), threading.Event()

    def wait_for_the_device():
        context = ctypes.c_void_p()
        assert not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) and not driver.cuCtxSetCurrent(context)
        while not done.wait(1e-4):
            driver.cuCtxSynchronize()  # It fails if it meets a capture.

    mark("interrupted")
    thread = threading.Thread(target=wait_for_the_device)
    thread.start()
    try:
        train("interrupted", [trainer], 64, steps=6)
    finally:
        done.set()
        thread.join()
    train("in peace", [trainer], 64)


def beside_cuda():
    """PyTorch's own CUDA tensors in the same process. This one needs a real GPU."""
    pinned = torch.arange(2.0**20).pin_memory()
    flags = ctypes.c_uint()
    native = pinned.to("cuda", non_blocking=True)
    assert pinned.is_pinned() and torch.empty(8, pin_memory=True).is_pinned() and not pinned.clone().is_pinned()
    assert not ctypes.CDLL("libcuda.so.1").cuMemHostGetFlags(ctypes.byref(flags), ctypes.c_void_p(pinned.data_ptr()))
    assert torch.equal((native * 2).cpu(), (pinned.to("tarry", non_blocking=True) * 2).cpu())
    try:
        native.requires_grad_().sum().backward()
    except RuntimeError as error:
        assert "once tarry is imported" in str(error), error
    else:
        assert native.grad.min() == 1


def contiguous_kernels():
    functions = (
        lambda x, row: (x * row + 1).relu(),
        lambda x, row: x.softmax(1),
        lambda x, row: F.layer_norm(x, row.shape, row, row),
        lambda x, row: x.float() + 1,
    )
    for dtype in (torch.float32, torch.bfloat16, torch.float64):
        x, row = torch.randn(24, 256).to(dtype), torch.randn(256).to(dtype)
        for function in functions[: 3 if dtype == torch.float64 else 4]:
            assert_near(function(x.to("tarry"), row.to("tarry")), function(x, row), 8 * torch.finfo(dtype).eps)


def launch_shapes():
    """Trying a shape must not repeat a kernel that overwrites its input."""
    counts = torch.zeros(2**20 + 1, dtype=torch.int32).to("tarry")  # A thread for every four.
    for step in range(12):
        mark("warm" if step == 11 else "trials")
        counts += 1
    mark("checking")
    assert torch.equal(counts.cpu(), torch.full(counts.shape, 12, dtype=torch.int32))


def shared_launch_shapes():
    """Launches of one kernel and one grid share their timings, but each keeps its own sizes."""
    for rows in (256, 512, 1024, 2048, 4096):
        matrix = torch.randn(rows, 2**19 // rows, dtype=torch.float64)
        assert torch.equal(matrix.to("tarry").flip(0).cpu(), matrix.flip(0))


CHECKS = (
    attention,
    attention_in_full,
    attention_with_dropout,
    attention_over_many_keys,
    scores_are_never_stored,
    replay,
    overlap,
    uploads,
    libraries,
    layers,
    odd_products,
    odd_vocabulary,
    interrupted_captures,
    beside_cuda,
    contiguous_kernels,
    launch_shapes,
    shared_launch_shapes,
    *checks.listed("CHECKS"),
    *checks.listed("CHECKS_OF_REAL_GPUS"),
)


def named(name):
    if not name.startswith("checks."):
        return [{check.__name__: check for check in CHECKS}[name]]
    topic = importlib.import_module(name)
    return [
        *getattr(topic, "CHECKS", ()),
        *(() if "SIM_GPU_COUNT" in os.environ else getattr(topic, "CHECKS_OF_REAL_GPUS", ())),
    ]


def holds(check):
    """A failure is printed and not raised, so that one run on a real GPU shows them all."""
    torch.manual_seed(0)
    mark(check.__name__)
    try:
        tarry.reset_metrics()
        check()
        assert not tarry.metrics()["fallbacks"]
    except Exception:
        traceback.print_exc()
        print(f"{check.__name__}: FAILED")
        return False
    print(f"{check.__name__}: ok")
    return True


if __name__ == "__main__":
    os.environ.setdefault("TARRY_OPTIMIZE", "always")
    results = [holds(check) for name in sys.argv[1:] for check in named(name)]
    sys.exit(not all(results))
