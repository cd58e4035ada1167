"""Correct programs give the one-device result on several processes, however those differ."""

import gc
import random
import re
import time
from pathlib import Path

import jobs
import numpy
import pytest
import tarry
import torch
from torch.utils.data import DataLoader, Dataset
from training import Training, assert_close, assert_state, on_the_cpu

STEPS = 8


def unseeded():
    model = torch.nn.Linear(6, 3).to("tarry")
    inputs = torch.randn(9, 6) * random.random() + numpy.random.rand()
    return torch.nn.functional.dropout(model(inputs.to("tarry"))).cpu().tolist()


def unlike(directory):
    """Process 0 looks at everything, and process 1 frees nothing."""
    first = tarry.process_index() == 0
    training, losses, seen, total = Training("tarry"), [], [], 0
    gc.enable() if first else gc.disable()
    for step in range(STEPS):
        loss = training.forward(*training.batch(step))
        cycle = [training.logits * 2, [weight.detach().clone() for weight in training.model.parameters()]]
        cycle.append(cycle)
        del cycle
        if first:
            gc.collect()
        if first and step % 3 == 1:
            seen.append(loss.item())
        losses.append(training.update(loss))
        if first:
            total = total + loss.detach()
        if first and step % 2:
            norm = training.model[0].weight.norm()
            accuracy = (training.logits.argmax(1) == training.labels).float().mean()
            seen += [norm.item(), accuracy.item(), training.logits[-1].tolist()[0]]
            tarry.sync(wait=True)
            torch.save(training.state(), directory / f"{step + 1}.pt")
    return [loss.item() for loss in losses], seen, float(total)


def expected_of_unlike():
    training, seen, total = Training("cpu"), [], 0
    for step in range(STEPS):
        loss = training.step(step).item()
        total += loss
        seen += [loss] * (step % 3 == 1)
        if step % 2:
            accuracy = (training.logits.argmax(1) == training.labels).float().mean()
            seen += [training.model[0].weight.norm().item(), accuracy.item(), training.logits[-1, 0].item()]
    return seen, total


def from_local():
    index, count = tarry.process_index(), tarry.process_count()
    for shape, dim in (((4, 3), 0), ((3, 2), 0), ((2, 6), -1), ((0, 2), 0)):
        parts = [torch.arange(torch.Size(shape).numel()).view(shape) + 100 * process for process in range(count)]
        assert torch.equal(tarry.from_local(parts[index], dim).cpu(), torch.cat(parts, dim))
    training = Training("tarry")
    batches = ([tarry.from_local(t.chunk(count)[index]) for t in training.batch(step)] for step in range(3))
    return [training.update(training.forward(*batch)).item() for batch in batches]


def collectives():
    for dtype in (torch.bool, torch.int16, torch.int64, torch.bfloat16, torch.float64):
        host = (torch.arange(35).view(7, 5) % 4).to(dtype)
        for dim in (0, 1):
            split = tarry.shard(host.to("tarry"), dim)
            results = split.amax(dim), split.sum(dim), split.flip(dim), split
            tarry.sync()
            assert_close([t.cpu() for t in results], [host.amax(dim), host.sum(dim), host.flip(dim), host])
    wide = torch.arange(4 * 50_000.0).view(4, -1) % 7
    assert torch.equal(tarry.shard(wide.to("tarry"), 0).sum(0).cpu(), wide.sum(0))


def a_bad_label():
    """Only the last process has it, and all raise at one point and go on."""
    training, raised_at = Training("tarry"), []
    for step in range(6):
        inputs, labels = training.batch(step)
        labels[-1] = 7 if step == 2 else labels[-1]
        try:
            training.update(training.forward(inputs, labels))
        except IndexError as error:
            raised_at.append(step)
            assert "7" in str(error)
            break
    return raised_at, training.step(2).item()


def everything(directory):
    results = {"place": (tarry.process_index(), tarry.process_count(), tarry.devices()), "unseeded": unseeded()}
    results |= {"unlike": unlike(directory), "from_local": from_local(), "bad label": a_bad_label()}
    collectives()
    training = Training("tarry")
    training.step(0)
    if tarry.process_index() == 0:
        time.sleep(0.5)  # The others are leaving by now.
        results["last logits"] = training.logits.cpu()
    return results | {"metrics": tarry.metrics()}


@pytest.mark.parametrize(
    ("kind", "count", "each"),
    [("cpu", 2, 2), ("cuda", 2, 2), pytest.param("cpu", 3, 1, marks=pytest.mark.slow)],
)
def test_programs_stay_in_step(tmp_path, kind, count, each):
    results = jobs.run(tmp_path, everything, tmp_path, count=count, cpus=each, gpus=each if kind == "cuda" else 0)
    losses = on_the_cpu(STEPS)[0]
    for index, result in enumerate(results):
        assert result["place"] == (index, count, [f"{kind}:{device}" for device in range(count * each)])
        assert result["unseeded"] == results[0]["unseeded"]
        assert result["unlike"][0] == results[0]["unlike"][0]
        assert_close(result["unlike"][0], losses)
        assert_close(result["from_local"], losses[:3])
        assert result["bad label"][0] == results[0]["bad label"][0] != []
        assert_close(result["bad label"][1], losses[2])
        assert result["metrics"]["collectives"] and not result["metrics"]["fallbacks"]
    assert_close(results[0]["unlike"][1:], expected_of_unlike())
    assert_state(tmp_path / f"{STEPS}.pt", STEPS)
    reference = Training("cpu")
    reference.step(0)
    assert_close(results[0]["last logits"], reference.logits)


def stored_matrix():
    torch.manual_seed(0)
    x, v = torch.randn(1600, 100), torch.randn(1600, 2)

    def kernel(x):
        return torch.exp(x @ x.T / 100)

    stored = kernel(x.to("tarry"))
    tarry.sync(wait=True)
    torch.testing.assert_close((stored @ v.to("tarry")).cpu(), kernel(x) @ v, rtol=1e-3, atol=1e-2)
    assert_close(stored.cpu(), kernel(x))
    return tarry.metrics()["peak_bytes"]


def test_a_matrix_larger_than_one_device_is_stored_and_read(tmp_path):
    limit, matrix = 8_000_000, 1600 * 1600 * 4
    settings = {"TARRY_MEMORY_LIMIT": limit, "TARRY_SHARDING": "auto", "TARRY_SPEEDS": ""}  # Whatever is measured.
    for peak in jobs.run(tmp_path, stored_matrix, cpus=2, **settings):
        assert matrix / 4 <= peak <= limit < matrix


def long_loop(device):
    x, seen = torch.linspace(0, 1, 8).to(device), []
    scale = torch.tensor(2.0).to(device)
    for turn in range(9000):
        x = (x * 0.99).add(0.01).sin()
        if turn % 700 == 0 and tarry.process_index() == 0:
            seen.append((scale * turn + 1).item())
    return x.tolist(), seen


@pytest.mark.slow
def test_extra_reads_do_not_shift_the_cuts_of_a_long_loop(tmp_path):
    first, second = jobs.run(tmp_path, long_loop, "tarry")
    assert_close(first, long_loop("cpu"))
    assert second[0] == first[0]


class Batches(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, step):
        return Training.batch(step)


def with_workers(method):
    training = Training("tarry")
    loader = DataLoader(Batches(), batch_size=None, num_workers=1, multiprocessing_context=method)
    return [training.update(training.forward(*batch)).item() for batch in loader]


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_loader_workers_do_not_join_and_a_warm_cache_changes_nothing(tmp_path, method):
    for _ in range(2):
        with jobs.Job(tmp_path) as job:
            job.start(0, with_workers, method)
            job.start(1, with_workers, method, TARRY_CACHE_DIR=tmp_path / str(time.monotonic_ns()))
            first, second = job.values()
        assert first == second
        assert_close(first, on_the_cpu(4)[0])


def wide_network(device):
    """Its gradients fill several buckets."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(*[m for _ in range(3) for m in (torch.nn.Linear(512, 512), torch.nn.Tanh())]).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        inputs = torch.randn(8, 512).to(device)
        model(inputs if device == "cpu" else tarry.shard(inputs, 0)).square().mean().backward()
        optimizer.step()
    return [parameter.detach().cpu() for parameter in model.parameters()]


def wide_network_and_shared_files():
    weights = wide_network("tarry")
    return weights, set(re.findall(r"/memfd:tarry.*", Path("/proc/self/maps").read_text()))


@pytest.mark.parametrize(("gpus", "shares"), [(0, 1), (0, 0), pytest.param(1, 0, marks=pytest.mark.slow)])
def test_all_reduces_that_overlap_the_backward_pass_give_the_same_weights(tmp_path, gpus, shares):
    settings = {"TARRY_DUMP_DIR": tmp_path / "dump", "TARRY_SHARED_MEMORY": shares}
    (first, files), (second, _) = jobs.run(tmp_path, wide_network_and_shared_files, gpus=gpus, **settings)
    # Memory without a name cannot outlive the job.
    assert files == ({"/memfd:tarry collectives (deleted)"} if shares else set())
    listings = [path.read_text() for path in tmp_path.glob("dump/graph-*/*steps.txt")]
    assert listings and all(re.search(r"all_reduce \(beside .*\n.*(matmul|launch)", listing) for listing in listings)
    assert_close(first, wide_network("cpu"))
    assert all(map(torch.equal, first, second))


def split_network(device):
    """Its weights and gradients take 7.2 MB, and do not divide evenly."""
    torch.manual_seed(0)
    layers = [m for _ in range(10) for m in (torch.nn.Linear(301, 301), torch.nn.Tanh())]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        hidden = torch.randn(128, 301).to(device)
        for layer in model:
            hidden = layer(hidden if device == "cpu" else tarry.shard(hidden, 0))
        hidden.square().mean(0).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return [parameter.detach().cpu() for parameter in model.parameters()]


@pytest.mark.parametrize(
    "settings",
    [{"cpus": 2, "TARRY_SHARED_MEMORY": 0}, pytest.param({"gpus": 2}, marks=pytest.mark.slow)],
    ids=["gloo", "gpus"],
)
def test_gathers_and_reduce_scatters_that_overlap_give_the_same_weights(tmp_path, settings):
    settings = settings | {"TARRY_DUMP_DIR": tmp_path / "dump", "TARRY_MEMORY_LIMIT": "4.5MB"}
    first, second = jobs.run(tmp_path, split_network, "tarry", **settings)
    listings = "".join(path.read_text() for path in tmp_path.glob("dump/graph-*/*steps.txt"))
    assert "all_gather (beside" in listings and "reduce_scatter (beside" in listings
    assert_close(first, split_network("cpu"))
    assert all(map(torch.equal, first, second))


def scatters(device):
    index, sums = (torch.arange(40) % 3).to(device), []
    for dtype in (torch.float32, torch.float16):
        total = torch.ones(3, dtype=dtype).to(device)
        sums.append(total.index_add_(0, index, torch.arange(40, dtype=dtype).to(device)).cpu())
    return sums


def test_a_scatter_that_one_gpu_runs_for_all_counts_once(tmp_path):
    for sums in jobs.run(tmp_path, scatters, "tarry", gpus=1, TARRY_SHARDING="never"):
        assert_close(sums, scatters("cpu"))
