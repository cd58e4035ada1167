"""cuDNN's engines for convolutions and attention, whichever of them tuning picks."""

import functools

import torch
import torch.nn.functional as F

from checks.support import assert_near, mark


def compare(function, shapes, dtype, what):
    """Compares `function` and its gradients with the same in float64 on the CPU."""
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]

    def run(device, precision):
        leaves = [x.to(device, precision, copy=True).requires_grad_() for x in inputs]
        output = function(*leaves)
        output.backward(torch.arange(output.numel()).cos().view(output.shape).to(dtype).to(device, precision))
        return output.detach(), *(leaf.grad for leaf in leaves)

    mark(what)
    results = run("tarry", dtype)
    mark("checking")
    for got, want in zip(results, run("cpu", torch.float64), strict=True):
        assert_near(got, want, max(4 * torch.finfo(dtype).eps, 2e-5), f"{what} in {dtype}")


CONVOLUTIONS = {
    "1-d": (functools.partial(F.conv1d, stride=2, padding=1), (3, 16, 21), (8, 16, 3)),
    "3-d": (functools.partial(F.conv3d, padding=(1, 0, 1)), (2, 8, 4, 5, 6), (8, 8, 3, 2, 3)),
    "odd channels": (functools.partial(F.conv2d, stride=2, padding=3), (2, 3, 17, 15), (9, 3, 7, 7)),
    "one pixel": (F.conv2d, (1, 32, 3, 3), (16, 32, 3, 3)),
    "pointwise": (F.conv2d, (2, 32, 5, 5), (16, 32, 1, 1)),
    "groups": (functools.partial(F.conv2d, dilation=(1, 2), groups=2), (2, 16, 8, 7), (16, 8, 3, 3)),
    "depthwise": (functools.partial(F.conv2d, padding=1, groups=16), (2, 16, 9, 9), (16, 1, 3, 3)),
}


def convolution_engines():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for dtype in (torch.float32, torch.bfloat16):
            for name, (function, *shapes) in CONVOLUTIONS.items():
                compare(function, shapes, dtype, name)


def packed_attention(qkv):
    """Causal, on slices of one projection."""
    return F.scaled_dot_product_attention(*qkv.transpose(1, 2).chunk(3, 1), is_causal=True)


def grouped_attention(query, key, value):
    return F.scaled_dot_product_attention(query, key, value, scale=0.05, enable_gqa=True)


def library_attention():
    """The least work that is tuned, at lengths that fill no whole tile."""
    compare(packed_attention, [(1, 365, 3 * 4, 128)], torch.bfloat16, "packed attention")
    compare(grouped_attention, [(2, 4, 165, 128), *[(2, 2, 200, 128)] * 2], torch.float16, "grouped attention")


def tuned_engines():
    """Sizes at which engines are timed, and at which cuDNN's attention should win."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            compare(functools.partial(F.conv2d, padding=1), [(8, 64, 28, 28), (64, 64, 3, 3)], dtype, "3 by 3")
    for depth in (64, 128, 256):
        compare(packed_attention, [(2, 1500, 3 * 4, depth)], torch.bfloat16, f"packed attention of depth {depth}")
    compare(grouped_attention, [(2, 8, 1024, 64), *[(2, 2, 2000, 64)] * 2], torch.float16, "grouped attention")


CHECKS = (convolution_engines, library_attention)
CHECKS_OF_REAL_GPUS = (tuned_engines,)
