"""Sorts, scans, and ops whose results have a size that depends on data."""

import math

import pytest
import tarry
import torch
from agreement import assert_agrees

pytestmark = pytest.mark.usefixtures("no_fallbacks")


def ties(device, *shape):
    return torch.randint(-3, 4, shape).to(device)


def with_nans(device):
    x = torch.randn(4, 41)
    x[1, 5] = x[2, 7] = x[2, 30] = math.nan
    return x.to(device)


PROGRAMS = {
    "sort": lambda d: ties(d, 3, 50, 2).sort(dim=1, descending=True, stable=True),
    "kthvalue": lambda d: torch.randn(700, 2).to(d).kthvalue(9, 0),
    "median": lambda d: (with_nans(d).median(1).indices, with_nans(d).nanmedian(1), with_nans(d).nanmedian()),
    "mode": lambda d: ties(d, 3, 400).mode().values,
    "quantile": lambda d: with_nans(d).nanquantile(torch.tensor([0.1, 0.75]).to(d), 1),
    "isin": lambda d: torch.isin(ties(d, 9).div(0), torch.cat([with_nans(d).flatten(), ties(d, 1).div(0)])),
    "unique": lambda d: ties(d, 20, 20).unique(return_inverse=True, return_counts=True),
    "unique rows": lambda d: ties(d, 5, 300).clamp(0, 1).unique(dim=1, return_inverse=True, return_counts=True),
    "unique uint16": lambda d: torch.tensor([65535, 3, 0, 3], dtype=torch.uint16).to(d).unique(),
    "consecutive": lambda d: ties(d, 300).unique_consecutive(return_inverse=True, return_counts=True),
    "bincount": lambda d: ties(d, 300).abs().bincount(torch.randn(300).to(d), minlength=2),
    "repeats": lambda d: torch.randn(300, 2).to(d).repeat_interleave(ties(d, 300).relu(), 0),
    "long scan of columns": lambda d: torch.randn(2, 900, 3).to(d).cumsum(1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_the_cpu(name):
    assert_agrees(PROGRAMS[name])


def test_medians_and_modes_are_deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        assert_agrees(lambda d: (ties(d, 9).median(0), ties(d, 9).nanmedian(0), ties(d, 9).mode()))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("cpus", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_each_algorithm_of_the_cpu(run_python, cpus):
    checks = "sorts", "scans", "long_sorts", "long_scans"
    run_python("tests/system/gpu/mechanisms.py", *checks, cpus=cpus, TARRY_OPTIMIZE="auto")


SPLIT = """
import tarry, torch

x = torch.randn(7, 300)
split = tarry.shard(x.to("tarry"), 0)
results = split.topk(5).values, split.argsort(stable=True), split.cumsum(1)
tarry.sync(wait=True)
assert tarry.metrics()["library_calls"] and not tarry.metrics()["collectives"]
torch.testing.assert_close(results, (x.topk(5).values, x.argsort(stable=True), x.cumsum(1)), check_device=False)
"""


def test_rows_stay_on_their_devices(run_python):
    run_python("-c", SPLIT, cpus=3)


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("shape", [(), (1,), (5,), (1, 5), (2, 1, 5)])
def test_a_mask_writes_one_value_to_all_positions_without_a_read(shape, accumulate):
    def program(device):
        x, mask, values = (t.to(device) for t in (torch.randn(2, 3, 4, 5), torch.rand(3, 4) < 0.5, torch.randn(shape)))
        executions = tarry.metrics()["executions"]
        torch.ops.aten.index_put_(x, [None, mask], values, accumulate)
        assert tarry.metrics()["executions"] == executions
        return x

    tarry.sync(wait=True)
    assert_agrees(program)


def test_the_gradient_of_masking_reads_nothing():
    def program(device):
        x = torch.randn(2, 3, 4, 5).to(device).requires_grad_()
        loss = x[:, (torch.rand(3, 4) < 0.5).to(device)].square().sum()
        tarry.sync(wait=True)
        executions = tarry.metrics()["executions"]
        loss.backward()
        assert tarry.metrics()["executions"] == executions
        return x.grad

    assert_agrees(program)


def test_a_wrong_output_size_is_an_error():
    repeated = torch.repeat_interleave(torch.tensor([2, 0, 3], device="tarry"), output_size=4)
    with pytest.raises(RuntimeError, match="add up to output_size"):
        repeated.tolist()


def test_every_permutation_is_as_likely():
    torch.manual_seed(0)
    draws = torch.stack([torch.randperm(3, device="tarry") for _ in range(600)]).cpu()
    permutations, counts = draws.unique(dim=0, return_counts=True)
    assert (permutations.sort().values == torch.arange(3)).all()
    assert len(counts) == 6 and (counts - 100).abs().max() < 45


@pytest.mark.parametrize("count", [1, 2])
def test_drawing_without_replacement_follows_the_weights(count):
    torch.manual_seed(0)
    weights, rows = torch.tensor([0.1, 0.0, 0.6, 0.3]), 20_000
    drawn = weights.expand(rows, 4).to("tarry").multinomial(count).cpu()
    expected = weights if count == 1 else ((weights / (1 - weights))[:, None] * weights).fill_diagonal_(0).flatten()
    seen = (drawn @ torch.tensor([4, 1][-count:])).bincount(minlength=len(expected)) / rows
    assert torch.equal(seen == 0, expected == 0)
    torch.testing.assert_close(seen, expected, rtol=0, atol=0.015)


def test_they_are_exported(tmp_path):
    def function(x, repeats):
        best = x.topk(3)
        return *best, x.sort().values.cumsum(1), x.quantile(best.values[0].sigmoid()), spread(x, repeats)

    def spread(x, repeats):
        return x.repeat_interleave(repeats, 0, output_size=5)

    tarry.export(function, (torch.zeros(2, 300), torch.tensor([4, 1])), tmp_path / "model.tarry")
    arguments = torch.randn(2, 300), torch.tensor([2, 3])
    torch.testing.assert_close(tarry.load(tmp_path / "model.tarry")(*arguments), function(*arguments))


def test_a_bad_quantile_still_raises_once_its_graph_is_optimised():
    for _ in range(8):
        with pytest.raises(RuntimeError, match="must be in the range"):
            torch.nanquantile(torch.tensor([1.0, 2]).to("tarry"), torch.tensor([0.5, -1]).to("tarry"), dim=0).cpu()
