"""Each case runs at ever new sizes. It must give the CPU's results, and soon compile nothing more."""

import sys

import case_runner
import pytest
import tarry
import torch
import torch.nn.functional as F

WARM_SIZES, LATER_SIZES = (13, 11, 10, 12, 15, 14, 17), (9, 16, 8)


def _positive(*shape):
    return torch.rand(shape) + 0.5


def _poisoned(x):
    """Turns the zeros of the padding into NaN, so that a missing mask shows."""
    return x * x / x


def _holds(function, make_inputs, differentiates=False, tolerance=1e-4):
    def results_on(device, inputs):
        inputs = [x.to(device, copy=True).requires_grad_(differentiates and x.is_floating_point()) for x in inputs]
        outputs = function(*(_poisoned(x) if x.is_floating_point() else x for x in inputs))
        outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
        if differentiates:
            loss = sum(_poisoned(y + 100).sin().sum() for y in outputs)
            outputs += torch.autograd.grad(loss, [x for x in inputs if x.requires_grad])
        outputs = [y.detach() for y in outputs]
        del inputs
        tarry.sync()
        return [y.cpu() for y in outputs]

    def compare(sizes):
        for size in sizes:
            inputs = make_inputs(size)
            expected = results_on("cpu", inputs)
            torch.testing.assert_close(results_on("tarry", inputs), expected, rtol=tolerance, atol=10 * tolerance)
        return tarry.metrics()["graphs_compiled"]

    torch.manual_seed(0)
    compiled = compare(WARM_SIZES)
    assert compare(LATER_SIZES) == compiled, tarry.explain()


def reductions():
    def reduce(x):
        return x.sum(0), x.mean(), (-x).amax(0), x.amin(0), x.prod(0), x.argmax(0), x.var(0), (x > 0.4).all()

    _holds(reduce, lambda n: [_positive(n, 3)])


def two_sizes_that_vary_apart():
    _holds(lambda x, y: (x @ y).softmax(0), lambda n: [_positive(n, 7 + n % 4), _positive(7 + n % 4, 3)], True)


def flattened_batch():
    def layer(x, weight):
        rows = F.layer_norm(F.linear(x, weight), [6]).flatten(0, 1)
        return rows, rows.cumsum(0), rows[2:-3:2], rows.flip(0), torch.cat([rows[:1], rows, x[0, :, :3].repeat(1, 2)])

    _holds(layer, lambda n: [_positive(3, n, 4).double(), _positive(6, 4).double()], True, tolerance=1e-9)


def reshapes_that_move_the_padding():
    _holds(lambda x: (x.reshape(-1, 4, 2).cumsum(0), x.reshape(-1, 2)[1:]), lambda n: [_positive(4, n, 2)], True)


def slices_and_updates():
    def move(x):
        y = x.clone()
        y[1::3] = x[1::3] * 2
        y[-2:] += 1
        return x[-1], x[3:], x[:-2].flip(0), y, F.pad(x, (1, 0, 2, 3), value=7), x.roll(2, 0), x[2:6]

    _holds(move, lambda n: [_positive(3 * n, 2)], True)


def positions():
    def count(x):
        n = len(x)
        return torch.arange(n, 3 * n, device=x.device), x.tril(-1), torch.eye(n, device=x.device) + x, x.diagonal()

    _holds(count, lambda n: [_positive(n, n)])


def gathers_and_scatters():
    def pass_messages(x, edges):
        messages = x[edges[0]]
        target = edges[1][:, None].expand_as(messages)
        largest = x.scatter_reduce(0, target, -messages, "amax", include_self=False)
        return torch.zeros_like(x).index_add(0, edges[1], messages), largest, x[-1 - edges[0]]

    _holds(pass_messages, lambda n: [_positive(n, 3), torch.randint(n, (2, 2 * n + n % 3))])


def replacing_scatter():
    _holds(lambda x, y, at: x.index_copy(0, at, y), lambda n: [_positive(2 * n, 2), _positive(n, 2), torch.randperm(n)])


def classifier():
    def loss(ids, table, labels):
        return F.cross_entropy(F.embedding(ids, table).mean(1), labels, label_smoothing=0.1)

    _holds(loss, lambda n: [torch.randint(9, (n, 20 - n // 2)), _positive(9, 5), torch.randint(5, (n,))], True)


def batch_of_images():
    def network(x, filters):
        y = F.batch_norm(F.conv2d(x, filters, padding=1), None, None, training=True)
        return F.max_pool2d(y, 2).flatten(1)

    _holds(network, lambda n: [_positive(n, 2, 4, 4), _positive(3, 2, 3, 3)], True, tolerance=1e-3)


def signals():
    def network(x, filters):
        y = F.conv1d(x, filters, stride=2, padding=2)
        return y, F.avg_pool1d(y, 2), F.conv_transpose1d(y, filters, stride=2) / 10

    _holds(network, lambda n: [_positive(2, 2, 4 * n), _positive(3, 2, 3)], True, tolerance=1e-3)


def _sequences(n, keys=None):
    return [_positive(2, 2, length, 16) for length in (n, keys or n, keys or n)]


def attention():
    _holds(F.scaled_dot_product_attention, lambda n: _sequences(n, 30 - n // 2), True)


def causal_attention():
    _holds(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), _sequences, True)


def masked_attention():
    def make_inputs(n):
        return [*_sequences(n), (torch.arange(n) < torch.tensor([[n], [4]]))[:, None, None]]

    _holds(F.scaled_dot_product_attention, make_inputs, True)


def batched_routines():
    def solve(x):
        return torch.linalg.cholesky(x @ x.mT + torch.eye(3, device=x.device)), x.sort(-1).values

    _holds(solve, lambda n: [_positive(n, 3, 3)])


def sizes_that_depend_on_data():
    _holds(lambda x, keep: x[keep].sum(0), lambda n: [_positive(3 * n, 2), torch.randperm(3 * n) < 2 * n])


def dropout_draws_what_it_would_unpadded():
    def draw(n):
        torch.manual_seed(1)
        return F.dropout(torch.ones(2, n, 8, device="tarry")).cpu()

    exact = draw(9)
    for size in WARM_SIZES:
        draw(size)
    compiled = tarry.metrics()["graphs_compiled"]
    assert torch.equal(draw(8).flatten(), exact.flatten()[: 2 * 8 * 8])
    assert tarry.metrics()["graphs_compiled"] == compiled


def sorting_along_a_size_that_varies():
    for size in WARM_SIZES:
        x = torch.randn(size)
        assert torch.equal(x.to("tarry").sort().values.cpu(), x.sort().values)


def errors_quote_the_real_size():
    def look_up(rows, index):
        return torch.ones(rows, 2).to("tarry").index_select(0, torch.tensor([0, index]).to("tarry")).sum().item()

    for size in WARM_SIZES:
        assert look_up(size, size - 1) == 4
    with pytest.raises((IndexError, RuntimeError), match=r"\b9\b.*\b8\b"):
        look_up(8, 9)
    assert look_up(9, 8) == 4


def growing_cache():
    cache, kept = torch.zeros(2, 3, 4).to("tarry"), {}
    expected = cache.cpu()
    for step in range(40):
        token = torch.randn(2, 1, 4)
        cache, expected = torch.cat([cache, token.to("tarry")], 1), torch.cat([expected, token], 1)
        torch.testing.assert_close(cache.sum(1).cpu(), expected.sum(1))
        if step == 10:
            compiled = tarry.metrics()["graphs_compiled"]
        if step % 9 == 0:
            kept[step] = cache
    assert tarry.metrics()["graphs_compiled"] == compiled
    for step, old in kept.items():
        assert torch.equal(old.cpu(), expected[:, : step + 4])
        torch.testing.assert_close(old.flatten().cumsum(0).cpu(), expected[:, : step + 4].flatten().cumsum(0))


if __name__ == "__main__":
    sys.exit(case_runner.run(case_runner.cases_in(sys.modules[__name__]), sys.argv[1:]))
