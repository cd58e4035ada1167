"""Results have the CPU's strides, so that a `view` which works there works here."""

import pytest
import tarry
import torch
import torch.nn.functional as F
from agreement import assert_agrees

pytestmark = pytest.mark.usefixtures("no_fallbacks")

ORDERS = {"contiguous": (0, 1, 2, 3), "channels_last": (0, 2, 3, 1), "swapped": (0, 2, 1, 3), "outer": (2, 0, 1, 3)}
CASES = {
    "roll": lambda x: [x.roll(1, 2), x.roll((1, -2), (0, 3)), x.roll(3)],
    "group_norm": lambda x: [F.group_norm(x, 2)],
    "pad": lambda x: [F.pad(x, (1, 1, 2, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")],
    "shuffle": lambda x: [F.channel_shuffle(x, 2), F.native_channel_shuffle(x.detach(), 2), F.pixel_shuffle(x, 2)],
    "max_pool1d": lambda x: [F.max_pool1d(x[:, :, 0], 2)],
    "index": lambda x: [x[0, 0][i := (x > 0).long()], x[0, 0][:, i], x[0][i, :, i], x[0, 0][i, i]],
    "loss": lambda x: [F.cross_entropy(x, (x[:, 0] > 0).long(), reduction="none")],
    "elementwise": lambda x: [2**x, F.logsigmoid(x), x.copysign(x.contiguous()), x.xlogy(x.contiguous().exp())],
    "attention": lambda x: [
        F.scaled_dot_product_attention(x, x, x),
        F.scaled_dot_product_attention(x[:, :, :1], x, x),
        F.scaled_dot_product_attention(x.double(), x.double(), x.double(), is_causal=True),
    ],
}


def strides(x):
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize("name", CASES)
def test_values_gradients_and_strides(name, order):
    def program(device):
        x = torch.empty_permuted((2, 8, 3, 5), order).normal_().to(device).requires_grad_()
        results = CASES[name](x)
        with torch.inference_mode():
            inferred = CASES[name](x.detach())
        gradient = torch.autograd.grad([y.sin().sum() for y in results if y.requires_grad], x)
        return results, gradient, [strides(y) for y in results + inferred]

    assert_agrees(program, atol=1e-4)


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_program_that_was_exported_on_the_cpu_finds_its_views(batch_first, tmp_path):
    torch.manual_seed(0)
    model, x = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=batch_first).eval(), torch.randn(3, 5, 16)
    tarry.export(torch.export.export(model, (x,)).module(), (x,), tmp_path / "layer.tarry")
    torch.testing.assert_close(tarry.load(tmp_path / "layer.tarry")(x), model(x).detach(), rtol=1e-3, atol=1e-4)
