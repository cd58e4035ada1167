"""Padded products, addends, and the kernels that read a row once."""

import torch
import torch.nn.functional as F

from checks.support import assert_near, mark

INFINITY = float("inf")


def compare(name, function, inputs, tolerance, dtype=torch.float32):
    """Compares the results of `function`, and the gradients of its first result, with the CPU's in float64."""

    def run(device, wide):
        moved = [
            x.to(dtype).to(device, wide).requires_grad_() if x.is_floating_point() else x.to(device) for x in inputs
        ]
        if device == "tarry":
            mark(name)
        results = function(*moved)
        gradients = torch.autograd.grad(results[0], [x for x in moved if x.requires_grad])
        return [x.detach() for x in results] + list(gradients)

    actual = run("tarry", dtype)
    mark("checking")
    for i, (got, expected) in enumerate(zip(actual, run("cpu", torch.float64), strict=True)):
        assert_near(got, expected, tolerance, f"{name}, result {i}")


def widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def padded_loss():
    """A language model's head and loss. The vocabulary is odd, and longer than a row that fits in registers."""
    torch.manual_seed(0)
    labels = torch.randint(8203, (16,))
    labels[:3] = torch.tensor([-100, 8202, 0])
    inputs = [torch.randn(16, 16), torch.randn(8203, 16), torch.randn(8203), labels]
    for smoothing in (0, 0.1):

        def loss(x, weight, bias, labels, smoothing=smoothing):
            logits = widened(F.linear(x * 0.5, weight * 0.5, bias))
            return [F.cross_entropy(logits, labels, label_smoothing=smoothing)]

        compare(f"padded_loss_{smoothing}", loss, inputs, 2e-2, torch.bfloat16)


def padded_attention():
    """Attention written out, over an odd length. The logarithm is infinite in the padding, which must not leak."""
    torch.manual_seed(0)

    def attend(q, k, v):
        scores = (q * 0.5) @ (k * 0.5).mT
        mixed = widened(scores).softmax(-1).to(q.dtype) @ (v * 2)
        return [widened(mixed).square().sum(), (scores.abs().log() @ (v * 2)).isfinite().all().float()]

    compare("padded_attention", attend, [torch.randn(2, 21, 16) for _ in range(3)], 3e-2, torch.bfloat16)


def long_softmax():
    """Whole chunks of a row may be masked out, or lie far below its maximum."""
    torch.manual_seed(0)
    x = torch.randn(8, 8200) * 3
    x[0, :3000] = -INFINITY
    x[1, 5000:] = -INFINITY
    x[2, 8199] = 200
    x[3] -= 1e4
    compare("long_softmax", lambda x: [x.softmax(-1).square().sum(), x.softmax(-1)], [x], 1e-5)
    x[4], x[5, 7], x[6, 8000] = -INFINITY, INFINITY, torch.nan
    torch.testing.assert_close(x.to("tarry").log_softmax(-1).cpu(), x.log_softmax(-1), equal_nan=True)


def one_pass_norms():
    """Rows that take part of a warp, a warp, several warps and a block, in numbers that leave teams idle."""
    torch.manual_seed(0)
    for rows, width in ((523, 40), (67, 768), (65, 2056)):
        inputs = [torch.randn(rows, width) + 3, torch.randn(width), torch.randn(width)]

        def layer_norm(x, weight, bias):
            return [F.layer_norm(x, weight.shape, weight, bias).sin().sum()]

        def rms_norm(x, weight):
            return [F.rms_norm(x, weight.shape, weight, 1e-6).sin().sum()]

        compare(f"layer_norm_{width}", layer_norm, inputs, 1e-5)
        compare(f"rms_norm_{width}", rms_norm, inputs[:2], 1e-5)


def peeled_loops():
    torch.manual_seed(0)
    compare("peeled_loops", lambda x: [x.sin().sum(), x.max(), x * 2], [torch.randn(20_003) - 9], 1e-5)


def addends():
    """A half type is rounded twice if the library does not add."""
    torch.manual_seed(0)
    a, b, c = torch.randn(24, 32), torch.randn(32, 40), torch.randn(24, 40)
    for dtype, wide, tolerance in (
        (torch.float32, torch.float32, 1e-6),
        (torch.bfloat16, torch.bfloat16, 2**-7),
        (torch.bfloat16, torch.float32, 2**-8),
    ):
        inputs = a.to(dtype), b.to(dtype), c.to(wide)
        x, y, z = (x.to("tarry") for x in inputs)
        mark("addends")
        actual = (x @ y + z).cpu()
        x, y, z = (x.double() for x in inputs)
        assert_near(actual, x @ y + z, tolerance, "addends")


CHECKS = (padded_loss, padded_attention, long_softmax, one_pass_norms, peeled_loops, addends)
CHECKS_OF_REAL_GPUS = ()
