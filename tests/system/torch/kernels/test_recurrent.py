"""Recurrent layers, which are recorded in blocks of steps."""

import pytest
import tarry
import torch
from torch import nn
from torch.utils._pytree import tree_leaves


def on_both(layer, program, **tolerances):
    """`program` takes the layer, and a function that makes inputs for it."""
    results = []
    for device in ("cpu", "tarry"):
        torch.manual_seed(0)
        dtype = next(layer.parameters()).dtype

        def random(*shape, device=device, dtype=dtype):
            return torch.randn(shape, dtype=dtype).to(device).requires_grad_()

        results.append([x.detach().cpu() for x in tree_leaves(program(layer.to(device), random))])
    torch.testing.assert_close(*reversed(results), **tolerances)


@pytest.mark.parametrize(
    ("layer", "steps", "batch"),
    [
        (nn.LSTM(5, 7, 2, bidirectional=True, batch_first=True), 17, 3),
        (nn.LSTM(1, 1, bias=False), 1, 1),
        (nn.GRU(5, 7, 2), 18, 3),
        (nn.RNN(5, 7, bidirectional=True), 3, 2),
        (nn.RNN(5, 7, nonlinearity="relu", bias=False), 3, 2),
        (nn.LSTM(5, 7, proj_size=3), 2, 2),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_results_and_gradients_are_the_cpu_s(layer, steps, batch):
    def program(layer, random):
        x = random(*((batch, steps) if layer.batch_first else (steps, batch)), layer.input_size)
        widths = [layer.proj_size or layer.hidden_size, *[layer.hidden_size] * isinstance(layer, nn.LSTM)]
        state = [random(layer.num_layers * (1 + layer.bidirectional), batch, width) for width in widths]
        results = tree_leaves(layer(x, state if isinstance(layer, nn.LSTM) else state[0]))
        seeds = [random(*y.shape) for y in results]
        gradients = torch.autograd.grad(results, [x, *state, *layer.parameters()], seeds)
        return results, gradients, torch.tensor(results[0].is_contiguous())

    on_both(layer, program, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_gradient_can_be_differentiated_or_batched(kind):
    def program(layer, random):
        x = random(17, 2, 3)
        y = layer(x)[0]
        batched = torch.autograd.grad(y, x, random(2, *y.shape).detach(), retain_graph=True, is_grads_batched=True)
        gradients = torch.autograd.grad(y.square().sum(), [x, layer.weight_hh_l0], create_graph=True)
        penalty = sum(gradient.square().sum() for gradient in gradients)
        return batched, gradients, torch.autograd.grad(penalty, list(layer.parameters()))

    on_both(kind(3, 4).double(), program)


def test_a_long_sequence_takes_few_ops():
    layer, x = nn.LSTM(5, 7).to("tarry"), torch.randn(161, 3, 5).to("tarry")
    tarry.sync()
    tarry.reset_metrics()
    with torch.inference_mode():
        y = layer(x)[0].cpu()
    assert tarry.metrics()["recorded_ops"] < 50
    torch.testing.assert_close(y, layer.cpu()(x.cpu())[0])


def test_autocast_narrows_a_layer():
    layer, x = nn.GRU(5, 7), torch.randn(3, 2, 5)
    expected = layer(x)[0]
    with torch.autocast("tarry", torch.bfloat16):
        y = layer.to("tarry")(x.to("tarry"))[0]
    y.sum().backward()
    assert y.dtype == torch.bfloat16 and layer.weight_hh_l0.grad.dtype == torch.float32
    torch.testing.assert_close(y.float().cpu(), expected, rtol=0, atol=0.02)


def test_dropout_lies_between_layers_and_only_in_training():
    layer, x = nn.RNN(5, 7, 2, dropout=1).to("tarry"), torch.randn(2, 3, 2, 5).to("tarry")
    assert layer(x[0])[0].equal(layer(x[1])[0]) and layer(x[0])[0].all()
    assert not layer.eval()(x[0])[0].equal(layer(x[1])[0])


def test_weights_that_do_not_fit_raise():
    x, state, weight = (torch.randn(shape).to("tarry") for shape in ((3, 2, 5), (1, 2, 7), (21, 7)))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.gru(x, state, [weight, weight], False, 1, 0.0, False, False, False)
