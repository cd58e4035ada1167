"""One file serves a range of shapes."""

import itertools

import numpy as np
import pytest
import tarry
import tarry_command
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def check(loaded, fn, *args):
    with torch.no_grad():
        assert_close(loaded(*args), fn(*args), rtol=1e-4, atol=1e-5)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(30, 16), nn.Parameter(torch.randn(12, 16))
        self.norm, self.project = nn.LayerNorm(16), nn.Linear(16, 48)

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.words(tokens) + self.positions[:length]
        heads = self.project(self.norm(x)).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return {"all": x, "last": x[:, -1], "mean": x.mean(1)}


def test_every_batch_and_length(exported):
    model, shapes = Decoder(), [{0: Dim("batch", max=3), 1: Dim("length", min=3, max=12)}]
    loaded = exported(model, (torch.randint(30, (2, 5)),), dynamic_shapes=shapes)
    assert loaded.dimensions == {"batch": range(1, 4), "length": range(3, 13)}
    for shape in itertools.product(*loaded.dimensions.values()):
        check(loaded, model, torch.randint(30, shape))

    for shape, expected in (
        ((4, 5), "batch from 1 to 3"),
        ((2, 2), "length from 3 to 12"),
        ((5,), r"\[batch, length\]"),
    ):
        with pytest.raises(ValueError, match=f"'tokens'.*{expected}"):
            loaded(torch.randint(30, shape))
    with pytest.raises(ValueError, match=r"must have the dtype torch\.int64"):
        loaded(torch.zeros(2, 5))
    with pytest.raises(IndexError, match="30 is out of range"):
        loaded(torch.full((2, 5), 30))

    model.positions.data.normal_()
    loaded.load_state_dict({"positions": model.positions})
    loaded.save("changed.tarry")
    for length in (3, 12):
        check(tarry.load("changed.tarry"), model, torch.randint(30, (1, length)))


@pytest.mark.parametrize(
    ("fn", "least"),
    [
        (lambda x: x.squeeze().softmax(0), 2),
        (lambda x: x - x.mean(0) if x.shape[0] > 1 else x * 1, 2),
        (lambda x: x * (2 if x.shape[0] == 1 else 3), 2),
        (lambda x: x[-2] * 1, 2),
        (lambda x: x.t().reshape(-1).cumsum(0), 1),
    ],
    ids=["squeeze", "branch", "constant", "index", "view"],
)
def test_a_size_of_one_is_served_only_if_it_is_not_special(exported, fn, least):
    loaded = exported(lambda x: fn(x), (torch.randn(3, 2),), dynamic_shapes=[{0: Dim("rows", max=4)}])
    assert loaded.dimensions == {"rows": range(least, 5)}
    check(loaded, fn, torch.randn(least, 2))


def test_a_minimum_of_two_is_kept(exported):
    loaded = exported(lambda x: x * 2, (torch.randn(3),), dynamic_shapes=[{0: Dim("rows", min=2, max=4)}])
    assert loaded.dimensions == {"rows": range(2, 5)}


def test_sizes_that_are_rounded_down(exported):
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 3, padding=1)]
    model = nn.Sequential(*layers)

    def features(x):
        return model(x), model(x).mean((2, 3))

    loaded = exported(features, (torch.randn(2, 3, 20, 9),), dynamic_shapes=[{2: Dim.DYNAMIC(min=12, max=40)}])
    for height in range(12, 41):
        check(loaded, features, torch.randn(2, 3, height, 9))


def test_derived_dimensions_and_numbers(exported):
    def statistics(x, y, pairs, ignored):
        rows = x.shape[0]
        return x.var(0) + y[1:].softmax(0) * rows, pairs.view(-1, 2).sum(1) + torch.arange(rows), x.flip(0).cumsum(0)

    def inputs(n):
        return torch.randn(n, 3), torch.randn(n + 1, 3), torch.randn(2 * n), torch.randn(n)

    n = Dim("n", min=3, max=10)
    loaded = exported(statistics, inputs(4), dynamic_shapes=({0: n}, {0: n + 1}, {0: 2 * n}, {0: n}))
    for rows in range(3, 11):
        check(loaded, statistics, *inputs(rows))
    with pytest.raises(ValueError, match=r"'y': expected the shape \[n \+ 1, 3\] with n = 4, but got \[4, 3\]"):
        loaded(*inputs(4)[:1], torch.randn(4, 3), *inputs(4)[2:])


def test_state_and_random_numbers_carry_over(exported):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5))
    torch.manual_seed(1)
    loaded = exported(model, (torch.randn(5, 4),), dynamic_shapes=[{0: Dim("rows", min=3, max=12)}])
    torch.manual_seed(1)
    model.to("tarry")
    for rows in (3, 12, 7, 4):
        x = torch.randn(rows, 4)
        assert_close(loaded(x), model(x.to("tarry")).cpu())
    state = loaded.state_dict()
    assert_close({name: state[name] for name in model.state_dict()}, model.state_dict(), check_device=False)


@pytest.mark.parametrize("devices", ["1", "2"])
def test_a_saved_program_through_the_commands(command, devices):
    model = nn.Sequential(nn.Linear(5, 7), nn.Softmax(0))
    program = torch.export.export(model, (torch.randn(3, 5),), dynamic_shapes=[{0: Dim("rows", max=16)}])
    torch.export.save(program, "model.pt2")
    tarry_command.main(["compile", "model.pt2", "--devices", devices])
    description = command("tarry", "inspect", "model.tarry")
    assert "from 1 to 16" in description and "up to (4)" in description and "f32[input.shape[0], 7]" in description
    run = ("tarry-run", "model.tarry", "--input", "x.npy", "--output", "y.npy")
    for rows in (1, 5, 16):
        np.save("x.npy", x := torch.randn(rows, 5))
        command(*run)
        assert_close(torch.from_numpy(np.load("y.npy")), model(x))
    for rows in (0, 17):
        np.save("x.npy", torch.randn(rows, 5))
        assert "from 1 to 16" in command(*run, status=1)


def test_a_range_on_a_gpu(path, command):
    model = nn.Sequential(nn.Linear(5, 7), nn.Softmax(0))
    tarry.export(model, torch.randn(3, 5), path, "cuda:sm_90", dynamic_shapes=[{0: Dim("rows", min=3, max=12)}])
    for rows in (3, 11):
        np.save("x.npy", x := torch.randn(rows, 5))
        command("tarry-run", path, "--input", "x.npy", "--output", "y.npy", "--steps", "3", gpus=1)
        assert_close(torch.from_numpy(np.load("y.npy")), model(x))


@pytest.mark.parametrize(
    ("fn", "dim", "message"),
    [
        (lambda x: x + 1, Dim("n"), r"x\.shape\[0\] has no upper bound"),
        (lambda x: x + 1, Dim.AUTO, "has no upper bound"),
        (
            lambda x: x + 1 if x.shape[0] < 9 else x + 2,
            Dim("n", max=20),
            "torch.export to trace it for the whole range",
        ),
        (lambda x: x + 1 if x.shape[0] != 9 else x + 2, Dim.AUTO(max=20), r"does not hold for x\.shape\[0\] = 9"),
        (lambda x: x * (x.shape[0] ** 0.3), Dim("n", max=20), r"shapes\.py:\d+: .* a way that a file cannot hold"),
        (lambda x: torch.fft.rfft(x).abs(), Dim("n", min=8, max=20), "cannot export"),
    ],
)
def test_refusals(path, fn, dim, message):
    with pytest.raises(RuntimeError, match=message):
        tarry.export(fn, (torch.randn(8),), path, dynamic_shapes=[{0: dim}])
    assert not path.exists()
