"""Functions and modules give PyTorch's results from a file."""

import collections
import copy
import dataclasses
import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tarry
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Decoder(nn.Module):
    """Has tied weights, a plain tensor as an attribute, and tensors that it makes on no particular device."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(11, 8), nn.Linear(8, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.positions = torch.randn(20, 8)

    def forward(self, tokens):
        length = tokens.shape[1]
        x = self.embedding(tokens) + self.positions[torch.arange(length)].to(tokens.device)
        return self.head(self.layer(x, torch.ones(length, length, dtype=torch.bool).triu(1)))


def test_a_module_on_the_cpu_gives_its_results_for_other_inputs(exported):
    model = Decoder().eval()
    loaded = exported(model, (torch.zeros(3, 5, dtype=torch.long),))
    for tokens in torch.randint(11, (2, 3, 5)):
        assert_close(loaded(tokens), model(tokens))
    assert_close(loaded.state_dict(), {**model.state_dict(), "positions": model.positions})


def test_a_module_on_the_device_is_not_run_and_stays_usable(exported):
    model, x = nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.LayerNorm(6)), torch.randn(3, 4)
    moved = copy.deepcopy(model).to("tarry")
    pending = x.to("tarry") * 2
    loaded = exported(moved, pending)
    result = loaded(pending)
    assert result.device == tarry.device()
    assert_close(result.cpu(), model(x * 2))
    assert_close(moved(pending).cpu(), model(x * 2))
    tarry.reset_metrics()
    exported(moved, pending)
    assert tarry.metrics()["executions"] == 0


def test_arguments_and_results_keep_their_nesting(exported):
    Pair = collections.namedtuple("Pair", "low high")

    @dataclasses.dataclass
    class Result:
        pair: Pair
        rest: list

    def function(x, parts, scale, unused, *, bias):
        y = (x + parts["a"][0] * parts["a"][1]) * scale + bias
        return Result(Pair(y.min(), y.max(1)), [x, y, y, None, x.shape[0]])

    x, a, b, bias = torch.randn(4, 2, 3)
    loaded = exported(function, (b, {"a": [x, x]}, 0.5, x), kwargs={"bias": a})
    actual, expected = (f(x, {"a": [a, b]}, 0.5, unused=x, bias=bias) for f in (loaded, function))
    assert_close(actual.pair.high.indices, expected.pair.high.indices)
    assert_close([actual.pair, actual.rest], [expected.pair, expected.rest])
    with pytest.raises(ValueError, match=r"'scale' was exported as the constant 0\.5, and cannot be 2"):
        loaded(x, {"a": [a, b]}, 2, x, bias=bias)
    with pytest.raises(TypeError, match=r"'parts\.a' must be a list with 2 items"):
        loaded(x, {"a": [a]}, 0.5, x, bias=bias)
    with pytest.raises(TypeError, match=r"takes the arguments \(x, parts, scale, unused, bias\)"):
        loaded(x, {"a": [a, b]}, 0.5, x)


@pytest.mark.parametrize("target", ["x86-64", "cpu"])
def test_every_dtype_and_odd_sizes_pass_through(exported, target):
    dtypes = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
    dtypes += (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    xs = [(torch.rand(37, 3) * 9).to(dtype).t() for dtype in dtypes]
    xs += [torch.rand(5) < 0.5, torch.empty(0, 3), torch.tensor(2.5)]

    def function(*xs):
        return [x + x for x in xs], xs[-5].round().exp(), xs[5].float().floor().half()

    assert_close(exported(function, xs, target=target)(*xs), function(*xs))


def test_inputs_may_be_arrays_and_are_checked(exported):
    loaded = exported(lambda x: x.t() * 2, torch.zeros(2, 3))
    x = np.arange(6, dtype=">f4").reshape(2, 3)[::-1]
    assert loaded(x).tolist() == (x.T * 2).tolist()
    with pytest.raises(ValueError, match=r"'x' must have the shape \[2, 3\] .* but has the shape \[3, 2\]"):
        loaded(torch.zeros(3, 2))
    with pytest.raises(ValueError, match=r"dtype torch\.float32, but .* dtype torch\.float64"):
        loaded(torch.zeros(2, 3).double())


def test_weights_that_are_views_can_be_read_and_replaced(exported):
    base = torch.arange(24.0).reshape(4, 6)
    top, columns = base[:2], base[:, 1::2].t()
    filters = torch.randn(2, 3, 2, 2).contiguous(memory_format=torch.channels_last)

    def function(x):
        return top * x, columns * x, filters * x

    one = torch.tensor(1.0)
    loaded = exported(function, one)
    assert_close(loaded.state_dict(), {"top": top, "columns": columns, "filters": filters})
    with pytest.raises(KeyError, match="no state named bottom"):
        loaded.load_state_dict({"top": top * 0, "bottom": top})
    loaded.load_state_dict({"columns": columns.neg_(), "filters": filters.mul_(2)})
    assert_close(loaded(one), function(one))


def test_state_that_is_assigned_carries_over(exported):
    class Recurrence(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("start", torch.ones(3))
            self.older = self.newer = self.start
            self.total, self.calls = nn.Parameter(torch.zeros(3)), torch.tensor(0)

        def forward(self, x):
            self.older, self.newer = self.newer, self.older * x + self.start
            self.total.data = self.total.data + self.newer
            self.calls += 1
            return self.total * self.calls

    model = Recurrence()
    loaded = exported(model, torch.zeros(3))
    assert model.older is model.newer is model.start
    for x in torch.randn(4, 3):
        assert_close(loaded(x), model(x))
    assert loaded.state_dict()["calls"] == 4


def test_copies_that_share_a_value_go_their_own_ways(exported):
    a = torch.ones(3).to("tarry")
    b = a.clone()
    loaded = exported(lambda x: a.add_(x) + b.mul_(2), torch.zeros(3))
    assert [loaded(torch.full((3,), 10.0))[0].item() for _ in range(2)] == [13, 25]
    assert a.tolist() == b.tolist() == [1, 1, 1]


@pytest.mark.parametrize("device", ["cpu", "tarry"])
def test_moving_a_tensor_copies_it_only_if_it_would_have(exported, device):
    start, x = torch.zeros(2), torch.ones(2).to(device)

    def function(x):
        total = start.to(x.device).add_(x)
        return total.cpu().mul_(2) + total.to("cpu")

    loaded = exported(function, x)
    assert [loaded(x).tolist() for _ in range(2)] == [function(x).tolist() for _ in range(2)]


def test_a_library_that_would_read_its_mask_back(exported):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers = importlib.import_module("transformers")
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes)).eval()
    tokens, mask = torch.randint(50, (2, 6)), torch.ones(2, 6, dtype=torch.long)
    loaded = exported(model, (tokens, mask))
    mask[0, 3:] = 0
    assert_close(loaded(tokens, mask).last_hidden_state, model(tokens, mask).last_hidden_state)


def test_what_is_the_same_in_every_call_may_be_read_back_or_fall_back(exported):
    matrix, flag = torch.randn(3, 3) + 3 * torch.eye(3), torch.tensor(True)

    def function(x):
        return x @ torch.linalg.ldl_factor_ex(matrix).LD * int(torch.arange(4).sum()) if flag else x

    x = torch.randn(2, 3)
    loaded = exported(function, x)
    assert_close(loaded(x), function(x))
    assert not loaded.state_dict()  # Setting them would have no effect.


def test_random_numbers_move_on_as_on_the_device(exported, path):
    generator = torch.Generator("tarry").manual_seed(5)

    def function(x):
        return F.dropout(x), F.dropout(x), torch.randn(x.shape, device=x.device, generator=generator)

    x = torch.ones(200)
    loaded = exported(function, x)
    results = [loaded(x) for _ in range(2)]
    loaded.save(path)
    results.append(tarry.load(path)(x))
    assert not results[0][0].equal(results[1][0])
    assert_close(results, [function(x.to("tarry")) for _ in results], check_device=False)


def test_a_function_that_seeds_itself_repeats_its_numbers(exported):
    def function():
        torch.manual_seed(3)
        return torch.normal(0.0, 1.0, (9,))

    loaded = exported(function, ())
    assert_close(loaded(), loaded(), rtol=0, atol=0)
    assert torch.initial_seed() == torch.tarry.initial_seed() == 0


def test_autocast_for_other_devices_applies_where_it_is_on(exported):
    def function(x):
        with torch.autocast(x.device.type, enabled=False):
            exact = x @ x
        return exact, x @ x

    x = torch.tensor([[257.0]])
    with torch.autocast("cpu"):
        assert_close(exported(function, x)(x), function(x), rtol=0, atol=0)
    assert exported(lambda x: torch.autocast("cuda")(torch.mm)(x, x), x)(x).dtype == torch.float16


def test_arguments_that_were_exported_by_name_keep_their_positions(exported):
    def function(a, b, c=0, d=0):
        return a - b + c - 2 * d

    a, b, d = torch.tensor([1, 10, 100])
    loaded = exported(function, (), kwargs={"d": d, "b": b, "a": a})
    assert loaded(a, b, d=d) == -209
    with pytest.raises(TypeError, match=r"takes the arguments \(a, b, d\)"):
        loaded(a, b, d)


def test_a_tuple_of_state_carries_over(exported):
    cell, state = nn.LSTMCell(2, 3), (torch.zeros(1, 3),) * 2

    def function(x):
        nonlocal state
        state = cell(x, state)
        return state[0]

    loaded, xs = exported(function, torch.zeros(1, 2)), torch.randn(3, 1, 2)
    assert_close([loaded(x) for x in xs], [function(x) for x in xs])


def test_a_model_serves_several_threads_and_outlives_its_file(exported, path):
    total = torch.zeros((), dtype=torch.long)
    loaded = exported(lambda: total.add_(1), ())
    path.write_bytes(bytes(os.path.getsize(path)))
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: loaded().item(), range(100))) == list(range(1, 101))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_error_rather_than_a_hang(exported):
    loaded, x = exported(torch.neg, torch.ones(1)), torch.ones(1)
    if (child := os.fork()) == 0:
        try:
            loaded(x)
        finally:
            os._exit("forked process" not in str(sys.exc_info()[1]))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.slow
def test_weights_may_exceed_two_gigabytes(exported, path):
    table = torch.zeros(2**19 + 1, 1024)
    table[-1], shift = torch.arange(1024.0), torch.ones(1024)
    loaded = exported(lambda rows: table[rows] + shift, torch.tensor([0, 0]))
    assert path.stat().st_size > 2**31
    path.unlink()
    assert_close(loaded(torch.tensor([2**19, 7])), table[[2**19, 7]] + 1)
