"""Attention, which goes tile by tile."""

import functools

import agreement
import pytest
import tarry
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("no_fallbacks")


def assert_agrees(program, **tolerances):
    """Compares the unfused first run, and then the optimised run of a graph that repeats."""

    def repeated(device):
        results = []
        for _ in range(3):
            outputs = program(device)
            torch.optim.SGD([torch.zeros(1, device=device)]).step()
            results.append(outputs)
        return results

    agreement.assert_agrees(repeated, **tolerances)


def leaves(device, *shapes, dtype=torch.float32):
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


def attend(*tensors, **options):
    """The CPU's own fused kernel has neither second nor forward derivatives."""
    if tensors[0].device.type == "tarry":
        return F.scaled_dot_product_attention(*tensors, **options)
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(*tensors, **options)


def with_gradients(output, inputs):
    return output, torch.autograd.grad(output, inputs, torch.randn(output.shape).to(output))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys", "depth"), [(131, 131, 8), (33, 1100, 5), (700, 601, 1), (2, 1, 4)])
def test_tiles_of_any_size(queries, keys, depth, causal):
    def program(device):
        inputs = leaves(device, (2, 2, queries, depth), *[(2, 2, keys, depth)] * 2)
        return with_gradients(attend(*inputs, is_causal=causal), inputs)

    assert_agrees(program)


def test_slices_of_one_projection_with_shared_heads():
    def program(device):
        [packed] = leaves(device, (2, 150, 8, 16))
        query, key, value = packed.transpose(1, 2).split([4, 2, 2], 1)
        return with_gradients(attend(query, key, value, enable_gqa=True, scale=0.5), [packed])

    assert_agrees(program)


def test_a_query_that_is_broadcast():
    def program(device):
        query, key = leaves(device, (1, 2, 1, 8), (1, 2, 140, 8))
        output = attend(query.expand(3, 2, 130, 8), *[key.expand(3, -1, -1, -1)] * 2)
        return output, torch.autograd.grad(output.mean(2).sum(), [query, key])

    assert_agrees(program)


@pytest.mark.parametrize("shape", [(40, 600), (2, 1, 1, 600), (2, 3, 40, 1)])
@pytest.mark.parametrize("boolean", [False, True])
def test_masks_that_hide_whole_tiles_and_whole_rows(shape, boolean):
    def program(device):
        seen = torch.rand(shape) < 0.7
        seen[0, ..., :520] = False
        seen[1, ..., :] &= len(shape) == 4
        mask = seen if boolean else torch.randn(shape).masked_fill(~seen, -torch.inf)
        inputs = leaves(device, (2, 3, 40, 8), *[(2, 3, 600, 8)] * 2)
        return with_gradients(attend(*inputs, attn_mask=mask.to(device)), inputs)

    assert_agrees(program)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("depth", [4, 16])
def test_finite_masks_of_any_size(dtype, depth):
    """Each size hides or lifts a whole row, some of a row, and all but the last tile of one."""
    limits = torch.finfo(dtype)
    sizes = [size for size in (-1e4, -3e5, -1e7, -2e8, -1e9, 1e4, 1e7, 1e30) if abs(size) < limits.max]
    sizes = torch.tensor([*sizes, limits.min, limits.max])[:, None]

    def program(device):
        hidden = torch.ones(530, dtype=torch.bool), torch.rand(530) < 0.5, torch.arange(530) < 520
        mask = torch.cat([sizes * rows for rows in hidden])
        # The scores are exact, so they round alike on both sides when the mask is added.
        shapes = [(1, 2, len(mask), depth), *[(1, 2, 530, depth)] * 2]
        inputs = [(torch.randint(-8, 9, shape) / 4).to(device, dtype).requires_grad_() for shape in shapes]
        return with_gradients(attend(*inputs, attn_mask=mask.to(device, dtype), scale=0.25), inputs)

    assert_agrees(program, **({} if dtype == torch.float32 else {"rtol": 2 * limits.eps, "atol": 2 * limits.eps}))


def test_scores_that_keep_growing_and_a_nan():
    def program(device):
        query, key, value = torch.rand(1, 1, 20, 2), torch.arange(2400.0).view(1, 1, -1, 2) / 8, torch.randn(1200, 2)
        query[0, 0, 3] = torch.nan
        output = attend(*(x.to(device) for x in (query, key, value[None, None])))
        return output.isnan(), output.nan_to_num()

    assert_agrees(program, atol=1e-4)


def test_bfloat16_is_computed_in_float32():
    def program(device):
        inputs = leaves(device, *[(1, 2, 160, 16)] * 3, dtype=torch.bfloat16)
        return with_gradients(attend(*inputs, is_causal=True), inputs)

    assert_agrees(program, rtol=2e-2, atol=2e-2)


def test_second_derivatives():
    def program(device):
        inputs = leaves(device, (1, 4, 130, 4), *[(1, 2, 130, 4)] * 2)
        output = attend(*inputs, is_causal=True, enable_gqa=True)
        slopes = torch.autograd.grad(output.square().sum(), inputs, create_graph=True)
        return slopes, torch.autograd.grad(sum(slope.square().mean() for slope in slopes), inputs)

    assert_agrees(program)


def test_dropout_is_fresh_for_each_call_head_and_weight():
    length, rate = 128, 0.3
    zeros = torch.zeros(2, 2, length, length, device="tarry")
    identity = torch.eye(length, device="tarry").expand_as(zeros)
    torch.manual_seed(0)
    weights = torch.stack([attend(zeros, zeros, identity, dropout_p=rate) for _ in range(2)]).cpu()
    kept = (weights != 0).double()
    torch.testing.assert_close(weights, kept.float() / length / (1 - rate))
    assert abs(kept.mean() - (1 - rate)) < 0.005
    # No weight's fate follows that of one in another call, sequence or head, or of one that shares its Philox call.
    centred = kept - (1 - rate)
    for dim, distance in [(0, 1), (1, 1), (2, 1), (3, 1), (3, 8), (3, 16), (4, 1), (4, 2), (4, 8), (4, 16)]:
        assert abs((centred * centred.roll(distance, dim)).mean()) < 0.004


def test_dropout_is_replayed_by_checkpoints_and_second_derivatives():
    inputs = leaves("tarry", (2, 4, 21, 8), *[(2, 2, 45, 8)] * 2)
    dropping = functools.partial(attend, dropout_p=0.4, enable_gqa=True)

    def gradients(function, **options):
        torch.manual_seed(1)
        return torch.autograd.grad(function(*inputs).square().sum(), inputs, **options)

    expected = gradients(dropping)
    torch.testing.assert_close(gradients(functools.partial(checkpoint, dropping, use_reentrant=False)), expected)
    torch.testing.assert_close(gradients(dropping, create_graph=True), expected, rtol=1e-4, atol=1e-4)


def test_vmap_gives_each_call_its_own_dropout():
    x = torch.randn(1, 2, 9, 8).to("tarry")
    outputs = torch.vmap(lambda _: attend(x, x, x, dropout_p=0.5), randomness="different")(torch.zeros(2).to("tarry"))
    assert not outputs[0].equal(outputs[1])


def test_the_ends_of_the_range_of_dropout():
    [x] = leaves("tarry", (1, 2, 9, 8))
    assert not attend(x, x, x, dropout_p=1.0).any()
    for rate in (-0.1, 1.5):
        with pytest.raises(RuntimeError, match="between 0 and 1"):
            attend(x, x, x, dropout_p=rate)


@pytest.mark.parametrize("causal", [False, True])
def test_one_query_with_shared_heads(causal):
    def program(device):
        inputs = leaves(device, (2, 6, 1, 8), *[(2, 2, 700, 8)] * 2)
        mask = None if causal else torch.randn(6, 1, 700).to(device)
        return with_gradients(attend(*inputs, attn_mask=mask, is_causal=causal, enable_gqa=True), inputs)

    assert_agrees(program)


def test_forward_derivatives_and_transforms():
    def program(device):
        x, tangent = (torch.randn(2, 1, 1, 130, 4).to(device) for _ in range(2))
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x[0], tangent[0])
            pushed = forward_ad.unpack_dual(attend(dual, x[1], x[1])).tangent
        return pushed, torch.vmap(torch.func.grad(lambda y: attend(y, y, y).sum()))(x)

    assert_agrees(program)


def test_the_scores_are_never_stored():
    length = 2048
    inputs = leaves("tarry", *[(1, 1, length, 16)] * 3)
    tarry.sync(wait=True)
    tarry.reset_metrics()
    before = tarry.metrics()["peak_bytes"]
    _, gradients = with_gradients(attend(*inputs, is_causal=True), inputs)
    assert gradients[0].isfinite().all()
    # Each thread has two tiles, and there are 16 tasks at most.
    assert tarry.metrics()["peak_bytes"] - before < 4 * length * length * 2 // 3


def test_an_exported_dropout_moves_on_as_on_the_device(tmp_path):
    def function(x):
        return attend(x, x, x, dropout_p=0.5)

    x = torch.randn(1, 2, 9, 8)
    tarry.export(function, x.to("tarry"), tmp_path / "attention.tarry")
    loaded = tarry.load(tmp_path / "attention.tarry")
    results = [loaded(x) for _ in range(2)]
    assert not results[0].equal(results[1])
    torch.testing.assert_close(results, [function(x.to("tarry")) for _ in results], check_device=False)
