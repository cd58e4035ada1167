"""Attention with dropout, masks, grouped heads, one query and deep heads. These hold on any kind of device."""

import torch
import torch.nn.functional as F

from checks.support import assert_near, mark

SEED = 5


def kept_weights(batch, heads, queries, keys, rate):
    """What the first dropout after seeding keeps, by the definition that no attention kernel has a part in."""
    torch.tarry.manual_seed(SEED)
    seeds = torch.ops.tarry.attention_seeds(torch.zeros(batch, 1, heads, 1, device="tarry"))
    return torch.ops.tarry.attention_kept(seeds, queries, keys, rate).cpu()


def compare(dtype, depth, queries, keys, *, batch=1, heads=(1, 1), mask=None, causal=False, rate=0.0, train=True):
    shapes = (batch, queries, heads[0], depth), *[(batch, keys, heads[1], depth)] * 2
    inputs = [torch.randn(shape).to(dtype).transpose(1, 2) for shape in shapes]
    gradient = torch.randn(batch, heads[0], queries, depth).to(dtype)

    query, key, value = exact = [x.double().requires_grad_() for x in inputs]
    key, value = (x.repeat_interleave(heads[0] // heads[1], 1) for x in (key, value))
    bias = torch.ones(queries, keys).tril().log() if causal else torch.zeros(())
    if mask is not None:
        bias = mask.double().log() if mask.dtype == torch.bool else mask.double()
    weights = torch._safe_softmax(query @ key.mT / depth**0.5 + bias, -1)
    if rate:
        weights = weights * kept_weights(batch, heads[0], queries, keys, rate) / (1 - rate)
    expected = [weights @ value]

    moved = [x.to("tarry").requires_grad_(train) for x in inputs]
    torch.tarry.manual_seed(SEED)
    mask = None if mask is None else mask.to("tarry")
    actual = [F.scaled_dot_product_attention(*moved, mask, rate, causal, enable_gqa=heads[0] != heads[1])]
    if train:
        expected += torch.autograd.grad(expected[0], exact, gradient.double())
        actual += torch.autograd.grad(actual[0], moved, gradient.to("tarry"))
    tolerance = 1e-5 if dtype == torch.float32 else 2 * torch.finfo(dtype).eps
    for name, got, want in zip(("output", "query", "key", "value"), actual, expected, strict=False):
        assert_near(got.detach(), want.detach(), tolerance, f"{name} for {dtype}, depth {depth}, {queries} by {keys}")


def padding(lengths, keys):
    return (torch.arange(keys) < torch.tensor(lengths)[:, None])[:, None, None]


def attention_drops_what_is_defined():
    compare(torch.bfloat16, 16, 75, 139, batch=2, heads=(2, 1), mask=padding([139, 50], 139), rate=0.3)
    compare(torch.float32, 8, 41, 37, heads=(4, 2), causal=True, rate=0.1)


def attention_skips_hidden_tiles():
    """Values that no query sees are NaN here, so reading their tile would show."""
    query, key, value = torch.randn(3, 1, 1, 320, 16).bfloat16()
    seen = (torch.arange(320) >= 64) & (torch.arange(320) < 150)
    expected = F.scaled_dot_product_attention(query.double(), key[:, :, seen].double(), value[:, :, seen].double())
    value[:, :, :64] = value[:, :, 192:] = torch.nan
    query, key, value = (x.to("tarry").requires_grad_() for x in (query, key, value))
    output = F.scaled_dot_product_attention(query, key, value, seen.expand(320, 320).contiguous().to("tarry"))
    assert_near(output.detach(), expected, 2**-6)
    output.sum().backward()
    assert query.grad.isfinite().all()


def attention_under_a_sliding_window():
    """Tiles are hidden, plain and mixed, and the first rows see nothing."""
    behind = torch.arange(330)[:, None] - torch.arange(300)
    compare(torch.bfloat16, 16, 330, 300, mask=(behind > 3) & (behind < 270), rate=0.3)


def attention_of_one_query():
    mark("one query")
    compare(torch.bfloat16, 16, 1, 600, batch=2, heads=(6, 2), mask=padding([600, 100], 600), train=False)
    compare(torch.bfloat16, 16, 1, 1000, heads=(2, 2), train=False)
    mark("one query done")


def attention_at_other_depths():
    compare(torch.bfloat16, 256, 20, 37, causal=True)
    compare(torch.float16, 136, 70, 20, rate=0.2)
    compare(torch.float32, 256, 17, 17, mask=torch.randn(17, 17))
    compare(torch.float32, 260, 19, 27, batch=2, mask=padding([27, 9], 27), rate=0.4)  # Too deep for a GPU's kernels.


def gradients_of_one_query():
    hidden = padding([700, 0], 700) & (torch.arange(700) > 400)
    compare(torch.float32, 8, 1, 700, batch=2, heads=(4, 2), mask=hidden)
    compare(torch.float32, 8, 3, 700, heads=(2, 1))


def attention_over_a_growing_cache():
    """No graph repeats, as in generation. Where that is left to the compiler, it takes its quickest way."""
    for keys in (70, 71):
        compare(torch.bfloat16, 16, 1, keys, batch=2, heads=(4, 2), mask=padding([keys, 9], keys), train=False)
        compare(torch.float32, 8, 5, keys, causal=True, rate=0.5, train=False)
    misaligned = torch.randn(1, 2, 9, 11)
    expected = F.scaled_dot_product_attention(*[misaligned[..., 1:9]] * 3)
    assert_near(F.scaled_dot_product_attention(*[misaligned.to("tarry")[..., 1:9]] * 3), expected, 1e-5)


def attention_at_full_size():
    for depth in (64, 80, 128, 256):
        for rate in (0, 0.1):
            compare(torch.bfloat16, depth, 1024, 1024, batch=2, heads=(4, 2), causal=True, rate=rate)
            compare(torch.bfloat16, depth, 375, 375, batch=3, mask=padding([375, 200, 31], 375), rate=rate)
        compare(torch.bfloat16, depth, 1, 20_000, heads=(32, 8), mask=padding([9000], 20_000), train=False)


CHECKS = (
    attention_drops_what_is_defined,
    attention_skips_hidden_tiles,
    attention_under_a_sliding_window,
    attention_of_one_query,
    attention_at_other_depths,
    gradients_of_one_query,
    attention_over_a_growing_cache,
)
CHECKS_OF_REAL_GPUS = (attention_at_full_size,)
