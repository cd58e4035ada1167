"""Ways to lay the same values out in memory."""

import torch


def _stored_as(x, order, gap=1):
    """`order` lists the dimensions from the outermost in memory to the innermost."""
    if x.layout != torch.strided:
        return x
    y = x.new_zeros(*(x.shape[d] for d in order), gap)[..., -1].permute([order.index(d) for d in range(x.dim())])
    return y.copy_(x.detach()).requires_grad_(x.requires_grad)


def scattered(x):
    """The dimensions are reversed in memory, with a gap after each element."""
    return _stored_as(x, list(reversed(range(x.dim()))), gap=2)


def channels_last(x):
    """Dimension 1 is the innermost, at any rank from 3."""
    return _stored_as(x, [0, *range(2, x.dim()), 1]) if x.dim() >= 3 else x


def permuted(x):
    """The first two dimensions change places in memory, as a batch and a sequence do."""
    return _stored_as(x, [1, 0, *range(2, x.dim())]) if x.dim() >= 2 else x


LAYOUTS = {"strided": scattered, "channels-last": channels_last, "permuted": permuted}
