"""One process does what the others do not, while they wait for it outside tarry or go on."""

import datetime
import os
import signal
import time

import jobs
import pytest
import tarry
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
from training import Training, assert_close

# More than the 5 seconds after which a process stops waiting for the others.
LATE_SECONDS = 8
# Hosts of two devices. The network is slow, so state is split over the hosts only if it fits in no other way.
TWO_DEVICES = {"cpus": 2, "TARRY_SHARDING": "auto", "TARRY_SPEEDS": "1e11,1e10,5e9,2e-5,1e7,1e-2"}


def evaluate(training, batches=range(100, 103)):
    training.model.eval()
    with torch.no_grad():
        losses = [F.cross_entropy(*logits_and_labels(training, step)).item() for step in batches]
    training.model.train()
    return losses


def logits_and_labels(training, step):
    inputs, labels = training.batch(step)
    return training.model(inputs.to(training.device)), labels.to(training.device)


def sum_without_reading(device):
    """Its uploads cut the graph."""
    total, generator = 0, torch.Generator().manual_seed(0)
    for _ in range(7):
        x = torch.randn(128, 128, generator=generator).to(device)
        for _ in range(5):
            x = (x + 1).sin()
        total = total + (x @ x).mean()
    return total.item()


def only_in_the_first(device, marker, work):
    """The others wait for a file."""
    if device == "tarry" and tarry.process_index() != 0:
        return jobs.wait_for(marker)
    result = work()
    marker.touch()
    return result


def evaluations(device, directory):
    # The others have not used the device yet.
    results = [only_in_the_first(device, directory / f"{device}-0", lambda: sum_without_reading(device))]
    training = Training(device)
    if device == "tarry":
        training.model[3].weight.data = tarry.shard(training.model[3].weight.data, 1)
    # From now on, all expect each other at these reads and cuts.
    common = [training.step(0).item(), evaluate(training), sum_without_reading(device)]
    training.step(1)

    def work():
        return [evaluate(training), training.logits.cpu(), sum_without_reading(device), evaluate(training)]

    results.append(only_in_the_first(device, directory / f"{device}-1", work))
    return results, [*common, training.step(2).item(), evaluate(training)]


@pytest.mark.parametrize(("count", "gpus"), [(2, 0), pytest.param(3, 1, marks=pytest.mark.slow)])
def test_one_evaluates_while_the_others_wait_for_a_file(tmp_path, count, gpus):
    first, *others = jobs.run(tmp_path, evaluations, "tarry", tmp_path, count=count, gpus=gpus)
    assert_close(first, evaluations("cpu", tmp_path))
    assert all(other[1] == first[1] for other in others)


def with_a_barrier(directory, per_rank):
    index, training = tarry.process_index(), Training("tarry")
    if per_rank:
        jobs.init_group(directory, "gloo")
        barrier = dist.barrier
    else:
        store, timeout = dist.FileStore(str(directory / "store")), datetime.timedelta(seconds=jobs.HANG_SECONDS)
        group = tarry._distributed.gloo.new_group(store, index, 2, "127.0.0.1", timeout)
        barrier = lambda: group.barrier().wait()  # noqa: E731
    training.step(0)
    losses = evaluate(training) if index == 0 else None
    barrier()
    return losses, training.step(1).item()


@pytest.mark.parametrize("per_rank", [False, True])
def test_one_evaluates_while_the_other_waits_in_gloo(tmp_path, per_rank):
    first, second = jobs.run(tmp_path, with_a_barrier, tmp_path, per_rank)
    training = Training("cpu")
    training.step(0)
    assert_close(first, (evaluate(training), training.step(1).item()))
    assert second[1] == first[1]


def alone_and_at_once_together(device, directory):
    """What the first has left on its tape makes it seem further along than the other."""
    training = Training(device)
    training.step(0)
    only_in_the_first(
        device, directory / f"{device}-done", lambda: (evaluate(training, range(200, 204)), sum_without_reading(device))
    )
    return evaluate(training, range(100, 110)), sum_without_reading(device), training.step(1).item()


def test_all_evaluate_after_one_has(tmp_path):
    for result in jobs.run(tmp_path, alone_and_at_once_together, "tarry", tmp_path):
        assert_close(result, alone_and_at_once_together("cpu", tmp_path))


def latecomer(device):
    def delay():
        time.sleep(LATE_SECONDS * tarry.process_index())

    training = Training(device)
    results = [training.step(0).item()]
    delay()
    results += [evaluate(training), sum_without_reading(device), evaluate(training), training.step(1).item()]
    # Again, where they have met before, and with gradients that build up meanwhile.
    results += [evaluate(training), training.step(2).item()]
    delay()
    results += [evaluate(training)]
    for step in range(3, 8):
        F.cross_entropy(*logits_and_labels(training, step)).backward()
    training.optimizer.step()
    return results, [parameter.tolist() for parameter in training.model.parameters()]


def test_a_process_that_was_only_late_catches_up(tmp_path):
    first, second = jobs.run(tmp_path, latecomer, "tarry")
    assert_close(first, latecomer("cpu"))
    assert first == second


def epochs(device, evaluator, workers=0):
    """With a shuffled loader, and noise from the host's generator."""
    training, losses, samples = Training(device), [], []
    data = TensorDataset(*map(torch.cat, zip(*map(training.batch, range(2)), strict=True)))
    loader = DataLoader(data, batch_size=12, shuffle=True, num_workers=workers)
    for _ in range(3):
        for inputs, labels in loader:
            losses.append(training.update(training.forward(inputs + torch.rand(6), labels)).item())
        if evaluator in ("all", tarry.process_index()):
            for (inputs, _), _ in zip(loader, loader, strict=True):
                samples.append(training.model[0](inputs.to(device) + torch.rand(6).to(device)).sum().item())
            samples.append(next(iter(loader))[0].sum().item())
    return losses, samples


@pytest.mark.parametrize(("evaluator", "workers"), [(0, 0), pytest.param(1, 1, marks=pytest.mark.slow)])
def test_one_iterates_a_loader_alone(tmp_path, evaluator, workers):
    results = jobs.run(tmp_path, epochs, "tarry", evaluator, workers)
    for losses, _ in results:
        assert_close(losses, epochs("cpu", "nobody")[0])
    assert len(set(results[evaluator][1])) == 9


def test_loaders_that_all_iterate_draw_as_on_one_device(tmp_path):
    for result in jobs.run(tmp_path, epochs, "tarry", "all"):
        assert_close(result, epochs("cpu", "all"))


def alone_and_then_together():
    loader = DataLoader(range(8), shuffle=True, num_workers=1, persistent_workers=True, multiprocessing_context="fork")
    if tarry.process_index() == 0:
        list(loader)
    return [int(sample) for sample in loader], torch.rand(1).item()


def test_workers_that_one_has_started_alone_do_not_set_it_apart(tmp_path):
    first, second = jobs.run(tmp_path, alone_and_then_together)
    assert first == second


def samples_alone():
    torch.manual_seed(0)
    loader = DataLoader(range(10**6), shuffle=True)
    return [next(iter(loader)).item() for _ in range(3 * (tarry.process_index() == 0))], torch.rand(1).item()


def test_a_loader_of_one_process_does_not_repeat_itself(tmp_path):
    first, second = jobs.run(tmp_path, samples_alone)
    assert len(set(first[0])) == 3 and first[1] == second[1]


class WideTraining(Training):
    """Its weights are 1.3 MB. With gradients and momenta, that is three times as much."""

    def __init__(self, device):
        torch.manual_seed(0)
        layers = [layer for _ in range(8) for layer in (torch.nn.Linear(200, 200), torch.nn.Tanh())]
        self.model = torch.nn.Sequential(torch.nn.Linear(6, 200), *layers, torch.nn.Linear(200, 3)).to(device)
        self.device, self.optimizer = device, torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9)

    def placements(self):
        tarry.sync()
        return [torch.ops.tarry.placement(parameter) for parameter in self.model.parameters()]


def alone_with_split_weights(device, directory):
    training, path = WideTraining(device), directory / f"{device}.pt"
    losses = [training.step(step).item() for step in range(2)]
    placements = training.placements() if device == "tarry" else None

    def work():
        torch.save(training.state(), path)
        return [training.model[1].weight.norm().item(), evaluate(training)]

    alone = only_in_the_first(device, directory / f"{device}-saved", work)
    losses.append(training.step(2).item())
    training.load(torch.load(path, map_location=device))
    losses.append(training.step(2).item())
    assert placements is None or training.placements() == placements
    return losses, alone, placements


@pytest.mark.parametrize(
    ("limit", "spans_hosts"), [("3MB", False), pytest.param("1.9MB", True, marks=pytest.mark.slow)]
)
def test_one_saves_and_evaluates_a_model_that_is_split(tmp_path, limit, spans_hosts):
    first, second = jobs.run(
        tmp_path, alone_with_split_weights, "tarry", tmp_path, **TWO_DEVICES, TARRY_MEMORY_LIMIT=limit
    )
    assert_close(first[:2], alone_with_split_weights("cpu", tmp_path)[:2])
    assert (first[0], first[2]) == (second[0], second[2])
    among_hosts, within_host = map(max, zip(*first[2], strict=True))
    assert within_host >= 0 and (among_hosts >= 0) == spans_hosts


def rescue_of_split_weights(directory):
    training = WideTraining("tarry")
    for step in range(2):
        training.step(step).item()
    assert (-1, 0) in training.placements() or (-1, 1) in training.placements()
    if tarry.process_index() == 1:
        jobs.wait_for(directory / "ready")
        os.kill(os.getpid(), signal.SIGKILL)
    (directory / "ready").touch()
    with pytest.raises(RuntimeError, match="process 1"):
        training.step(2).item()
    torch.save(training.state(), directory / "rescue.pt")
    return training.model[1].weight.norm().item()


def test_weights_that_are_split_within_each_host_outlive_a_lost_process(tmp_path):
    with jobs.Job(tmp_path, **TWO_DEVICES, TARRY_MEMORY_LIMIT="3MB") as job:
        job.start_all(rescue_of_split_weights, tmp_path)
        outcome = job.outcome(0)
    assert not outcome.error, outcome.error
    expected, saved = WideTraining("cpu"), torch.load(tmp_path / "rescue.pt", map_location="cpu")
    for step in range(2):
        expected.step(step)
    assert_close(saved["model"], expected.state()["model"])
    assert_close(saved["optimizer"]["state"], expected.state()["optimizer"]["state"])
    assert_close(outcome.value, expected.model[1].weight.norm().item())
