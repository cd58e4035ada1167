"""In per-rank mode too, a mishap is an exception that names its process, and costs no completed step."""

import os
import signal
import socket

import jobs
import pytest
import tarry
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from training import Training, assert_close, on_the_cpu

HOST = socket.gethostname()
FATAL_STEP = 3
# What the culprit itself gets.
SURVIVED = {
    "other collective": RuntimeError,
    "bad label": IndexError,
    "bad label before": IndexError,
    "no memory": torch.OutOfMemoryError,
}


def train_until_failure(directory, culprit, mishap):
    """All ranks have the same batches, so their steps are those of one process."""
    jobs.init_group(directory)
    training = Training("tarry")
    model, training.model = training.model, DistributedDataParallel(training.model)
    try:
        for step in range(10**6):
            inputs, labels = training.batch(step)
            now = mishap if (dist.get_rank(), step) == (culprit, FATAL_STEP) else None
            if step == FATAL_STEP:
                dist.barrier()
            if isinstance(now, signal.Signals):
                os.kill(os.getpid(), now)
            if now == "leaves":
                return None
            if now == "raises":
                raise ValueError("a typo")
            if now == "other collective":
                dist.all_reduce(torch.ones(5, device="tarry"))
            if now in ("bad label", "bad label before"):
                labels[0] = 7
            if now == "bad label before":
                # In a graph that has no collective.
                labels = torch.arange(3, device="tarry")[labels.to("tarry")]
                tarry.sync()
            if now == "no memory":
                inputs = inputs.to("tarry") + torch.ones(1 << 23, device="tarry").cumsum(0)[-1]
            training.update(training.forward(inputs, labels))
    except (RuntimeError, IndexError) as error:
        weights = [parameter.detach().cpu() for parameter in model.parameters()]
        return type(error), str(error), getattr(error, "completed_steps", None), weights


def check_survivor(job, index, kind, *parts):
    outcome = job.outcome(index)
    assert not outcome.error, outcome.error
    raised, message, steps, weights = outcome.value
    assert issubclass(raised, kind) and all(part in message for part in parts), message
    assert steps == FATAL_STEP
    state = on_the_cpu(steps)[1]["model"]
    assert_close(weights, [tensor for name, tensor in state.items() if name.endswith(("weight", "bias"))])


@pytest.mark.parametrize(
    ("culprit", "mishap", "parts", "gpus"),
    [
        (0, signal.SIGKILL, ["killed"], 0),
        (1, signal.SIGKILL, ["killed"], 1),
        (1, "leaves", ["left early", "training.py:"], 0),
        (0, "raises", ["ValueError: a typo"], 0),
        (1, "other collective", ["do not match", "all_reduce with SUM (a sum of f32[5]) at", "broadcast from"], 0),
        (1, "bad label", ["index 7"], 0),
        (1, "bad label", ["index 7"], 1),
        (1, "bad label before", ["index 7"], 0),
        (1, "no memory", ["out of memory"], 0),
    ],
)
def test_a_mishap_is_an_exception(tmp_path, culprit, mishap, parts, gpus):
    with jobs.Job(tmp_path, gpus=gpus, TARRY_MEMORY_LIMIT=1 << 24) as job:
        job.start_all(train_until_failure, tmp_path, culprit, mishap)
        check_survivor(job, 1 - culprit, RuntimeError, f"process {culprit} on {HOST}", *parts)
        if mishap in SURVIVED:
            check_survivor(job, culprit, SURVIVED[mishap], *parts)


@pytest.mark.slow
def test_a_stopped_rank_is_silent(tmp_path):
    with jobs.Job(tmp_path, TARRY_MESH_TIMEOUT=10) as job:
        job.start_all(train_until_failure, tmp_path, 1, signal.SIGSTOP)
        check_survivor(job, 0, RuntimeError, f"process 1 on {HOST}", "silent for 10 s")


def wait_for_rank_1(directory, backend, mishap):
    jobs.init_group(directory, backend)
    if dist.get_rank() == 1:
        dist.barrier()
        return os.kill(os.getpid(), mishap) if mishap else None
    with pytest.raises(RuntimeError) as caught:
        dist.barrier()
        dist.recv(torch.empty(3, device="tarry" if backend == "tarry" else "cpu"), 1)
    return str(caught.value)


@pytest.mark.parametrize(
    ("backend", "mishap", "part"),
    [("tarry", signal.SIGKILL, f"process 1 on {HOST} was killed"), ("gloo", None, "closed")],
)
def test_a_wait_on_the_host_ends_too(tmp_path, backend, mishap, part):
    with jobs.Job(tmp_path) as job:
        job.start_all(wait_for_rank_1, tmp_path, backend, mishap)
        assert part in job.outcome(0).value


def mismatch_in_a_subgroup(directory):
    jobs.init_group(directory)
    pair, rank = dist.new_group([1, 2]), dist.get_rank()
    if rank:
        with pytest.raises(RuntimeError, match=r"do not match: rank 0 .* of 1 Float, and rank 1 .* of 2 Float"):
            dist.all_reduce(torch.ones(rank, device="tarry"), group=pair)
    dist.barrier()


def test_a_subgroup_notices_a_mismatch(tmp_path):
    jobs.run(tmp_path, mismatch_in_a_subgroup, tmp_path, count=3)


def unread_mismatch(directory):
    jobs.init_group(directory)
    dist.all_reduce(torch.ones(2 + dist.get_rank(), device="tarry"))
    with pytest.raises(RuntimeError, match="do not match"):
        tarry._distributed.membership.leave()


def test_a_mismatch_that_nobody_reads_fails_the_exit(tmp_path):
    jobs.run(tmp_path, unread_mismatch, tmp_path)


def group_too_late(directory):
    held = []
    with pytest.raises(RuntimeError, match="make the process group before"):
        held.append(tarry.from_local(torch.ones(4)))
        jobs.init_group(directory)


@pytest.mark.parametrize("cpus", [1, 2])
def test_what_is_spread_over_devices_cannot_become_local(tmp_path, cpus):
    jobs.run(tmp_path, group_too_late, tmp_path, cpus=cpus)
