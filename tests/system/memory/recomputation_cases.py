"""Steps that fit only by recomputing keep their bits. Run by test_recomputation.py, with TARRY_OPTIMIZE=always."""

import gc
import sys

import case_runner
import pytest
import tarry
import torch
import torch.nn.functional as F
from tarry._core import native
from torch import nn

NO_LIMIT = 2**30


def _train(model, batch, loss_of=lambda y: y.square().mean(), micro_batches=1):
    """Two steps. Gives the losses and all the state."""
    model.to("tarry")
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), []
    for _ in range(2):
        optimizer.zero_grad()
        for part in batch.chunk(micro_batches):
            loss = loss_of(model(part.to("tarry")))
            loss.backward()
        optimizer.step()
        seen.append(loss.detach().cpu())
    return seen + [tensor.cpu() for tensor in model.state_dict().values()]


def _measured(program, limit):
    gc.collect()
    native.core.tarry_limit_memory(limit)
    tarry.reset_metrics()
    torch.manual_seed(0)
    try:
        return program(), tarry.metrics()
    finally:
        native.core.tarry_limit_memory(NO_LIMIT)


def _fits(program, share):
    """`program` gives the same bits in `share` of its memory, in as many graphs."""
    expected, free = _measured(program, NO_LIMIT)
    limit = int(share * free["peak_bytes"])
    with tarry.explain() as report:
        actual, tight = _measured(program, limit)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert tight["peak_bytes"] <= limit
    assert tight["planned_peak_bytes"] == pytest.approx(tight["peak_bytes"], rel=0.1)
    assert tight["executions"] == free["executions"]
    assert tight["dot_flops"] <= 1.5 * free["dot_flops"]
    assert "To save memory, it computes" in report


def _encoder(depth):
    layer = nn.TransformerEncoderLayer(16, 2, 64, 0.25, "gelu", batch_first=True, norm_first=True)
    return nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)


def dropout_masks_repeat():
    _fits(lambda: _train(_encoder(6), torch.randn(16, 32, 16)), 0.4)


def mixed_precision_with_accumulation():
    def program():
        model = _encoder(6)
        model.forward = torch.autocast("tarry", torch.bfloat16)(model.forward)
        return _train(model, torch.randn(32, 32, 16), micro_batches=2)

    _fits(program, 0.5)


class _Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()


def running_statistics_move_once():
    def program():
        blocks = [_Residual(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)) for _ in range(12)]
        return _train(nn.Sequential(*blocks), torch.randn(16, 8, 16, 16))

    _fits(program, 0.55)


class _Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[1][0]


def a_recurrent_network_runs_in_segments():
    _fits(lambda: _train(_Recurrent(8, 16, batch_first=True), torch.randn(256, 32, 8)), 0.5)


class _Peaked(nn.Linear):
    """The gradient of `amax` finds the largest element by comparing for equality."""

    def forward(self, x):
        y = super().forward(x).softmax(-1)
        return y / y.amax(-1, keepdim=True)


def _peaked_network():
    return nn.Sequential(nn.Embedding(10, 32), *(_Peaked(32, 32) for _ in range(12)))


def maxima_are_found_again():
    _fits(lambda: _train(_peaked_network(), torch.randint(10, (256,))), 0.5)


def a_step_that_fails_changes_nothing():
    model = _peaked_network().to("tarry")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    tokens = torch.randint(10, (256,))

    def step(labels):
        optimizer.zero_grad()
        F.cross_entropy(model(tokens.to("tarry")), labels.to("tarry")).backward()
        optimizer.step()
        tarry.sync(wait=True)

    _, free = _measured(lambda: step(tokens), NO_LIMIT)
    before = [weight.detach().cpu() for weight in model.parameters()]
    with pytest.raises(IndexError):
        _measured(lambda: step(tokens + 30), int(0.6 * free["peak_bytes"]))
    torch.testing.assert_close([weight.detach().cpu() for weight in model.parameters()], before, rtol=0, atol=0)


if __name__ == "__main__":
    sys.exit(case_runner.run(case_runner.cases_in(sys.modules[__name__]), sys.argv[1:]))
