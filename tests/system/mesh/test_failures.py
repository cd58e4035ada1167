"""Whatever happens to one process, the others get an exception and keep the last completed step."""

import inspect
import os
import re
import signal
import socket
import time

import jobs
import pytest
import tarry
import torch
from training import Training, assert_close, assert_state, on_the_cpu

HOST = socket.gethostname()
FATAL_STEP = 3


def train_until_failure(directory, culprit, mishap):
    training, index = Training("tarry"), tarry.process_index()
    try:
        for step in range(10**6):
            inputs, labels = training.batch(step)
            now = mishap if (index, step) == (culprit, FATAL_STEP) else None
            if now:
                tarry.sync(wait=True)
                (directory / "mishap").touch()
            if isinstance(now, signal.Signals):
                os.kill(os.getpid(), now)
            if now == "leaves":
                return None
            if now == "raises":
                raise ValueError("a typo")
            loss = training.forward((inputs + (now == "other data")).to("tarry"), labels)  # The upload.
            if now == "other graph":
                loss = loss.sqrt()  # The stray.
            if now == "other scalar":
                training.optimizer.param_groups[0]["lr"] = 0.2
            training.update(loss)
    except RuntimeError as error:
        torch.save(training.state(), directory / f"{index}.pt")
        with pytest.raises(RuntimeError, match=re.escape(str(error).splitlines()[0][:20])):
            training.step(0).item()
        return str(error), error.completed_steps


def line_of(marker):
    lines, first = inspect.getsourcelines(train_until_failure)
    return f"test_failures.py:{first + next(i for i, line in enumerate(lines) if marker in line)}"


def check_survivor(job, index, *parts):
    outcome = job.outcome(index)
    assert not outcome.error, outcome.error
    message, steps = outcome.value
    for part in parts:
        assert part in message
    assert_state(job.directory / f"{index}.pt", steps)
    return steps


@pytest.mark.parametrize(
    ("culprit", "mishap", "parts", "gpus"),
    [
        (1, signal.SIGKILL, ["killed"], 0),
        (0, signal.SIGKILL, ["killed"], 0),
        (1, "leaves", ["left early", "training.py:"], 0),
        (0, "raises", ["ValueError: a typo", line_of("a typo")], 0),
        (1, "other graph", ["out of step", "aten::sqrt", line_of("The stray.")], 0),
        (1, "other data", ["out of step", "uploaded at", line_of("The upload.")], 0),
        (1, "other scalar", ["out of step", "training.py:"], 0),
        (1, "other data", ["out of step"], 1),
    ],
)
def test_a_mishap_is_an_exception(tmp_path, culprit, mishap, parts, gpus):
    with jobs.Job(tmp_path, gpus=gpus) as job:
        job.start_all(train_until_failure, tmp_path, culprit, mishap)
        steps = check_survivor(job, 1 - culprit, f"process {culprit} on {HOST}", *parts)
        # The step before may have been in its last collective.
        assert steps in ([FATAL_STEP] if str(mishap).startswith("other") else [FATAL_STEP - 1, FATAL_STEP])
        if str(mishap).startswith("other"):
            assert check_survivor(job, culprit, *parts) == FATAL_STEP


def test_replicated_work_is_checked_too(tmp_path):
    with jobs.Job(tmp_path, TARRY_SHARDING="never") as job:
        job.start_all(train_until_failure, tmp_path, 1, "other data")
        assert check_survivor(job, 0, "out of step") == FATAL_STEP


def resume(path, first_step):
    training = Training("tarry")
    training.load(torch.load(path))
    return [training.step(step).item() for step in range(first_step, first_step + 3)]


@pytest.mark.parametrize(("gpus", "shares"), [(0, 1), (0, 0), (1, 0)])
def test_survivors_of_a_kill_at_any_moment_resume_on_fewer_processes(tmp_path, gpus, shares):
    with jobs.Job(tmp_path, count=3, gpus=gpus, TARRY_SHARED_MEMORY=shares) as job:
        job.start_all(train_until_failure, tmp_path, 2, "nothing")
        jobs.wait_for(tmp_path / "mishap")
        time.sleep(0.05)
        job.processes[2][0].kill()
        steps, _ = (check_survivor(job, index, f"process 2 on {HOST}", "killed") for index in (0, 1))
    for losses in jobs.run(tmp_path, resume, tmp_path / "0.pt", steps, count=2 - gpus, gpus=gpus):
        assert_close(losses, on_the_cpu(steps + 3)[0][steps:])


def slow_peer(seconds):
    training = Training("tarry")
    training.step(0)
    time.sleep(seconds * tarry.process_index())
    return training.step(1).item()


@pytest.mark.slow
def test_a_slow_process_is_no_failure(tmp_path):
    assert_close(jobs.run(tmp_path, slow_peer, 25, TARRY_MESH_TIMEOUT=10), [on_the_cpu(2)[0][1]] * 2)


@pytest.mark.slow
@pytest.mark.parametrize(("culprit", "gpus"), [(0, 0), (1, 0), (1, 1)])
def test_a_stopped_process_is_silent(tmp_path, culprit, gpus):
    with jobs.Job(tmp_path, gpus=gpus, TARRY_MESH_TIMEOUT=10) as job:
        job.start_all(train_until_failure, tmp_path, culprit, "nothing")
        jobs.wait_for(tmp_path / "mishap")
        time.sleep(0.05)
        os.kill(job.processes[culprit][0].pid, signal.SIGSTOP)
        check_survivor(job, 1 - culprit, f"process {culprit} on {HOST}", "silent for 10 s")


def another_version():
    torch.__version__ = "0.1"
    os.environ["TARRY_NUM_PROCESSES"] = "2"
    tarry._distributed.membership.join()


def test_a_job_that_cannot_form_says_why(tmp_path):
    def errors(job):
        return [job.outcome(number).error for number in range(len(job.processes))]

    with jobs.Job(tmp_path, TARRY_MESH_TIMEOUT=3) as job:
        job.start(0, int)
        assert "process 1 never joined" in errors(job)[0]
    with jobs.Job(tmp_path, count=3) as job:
        for index in (0, 1, 1):
            job.start(index, int)
        assert all("process 1 is repeated" in error and HOST in error for error in errors(job))
    with jobs.Job(tmp_path) as job:
        job.start(0, int)
        job.start(1, another_version, TARRY_NUM_PROCESSES=1)
        assert all("another version" in error and f"process 1 on {HOST}" in error for error in errors(job))
    for variable, value, part in (("CPU_NUM_DEVICES", 2, "same devices"), ("TARRY_SHARDING", "auto", "TARRY_SHARDING")):
        with jobs.Job(tmp_path) as job:
            job.start(0, int)
            job.start(1, int, **{variable: value})
            assert all(part in error for error in errors(job))


def test_a_wrong_token_is_refused_and_the_job_goes_on(tmp_path):
    with jobs.Job(tmp_path) as job:
        job.start(0, slow_peer, 0)
        job.start(1, int, TARRY_MESH_TOKEN="guess")
        assert "token" in job.outcome(1).error
        job.start(1, slow_peer, 0)
        assert_close([job.outcome(number).value for number in (0, 2)], [on_the_cpu(2)[0][1]] * 2)


def test_processes_on_different_hosts_find_each_other(tmp_path):
    with jobs.hosts(2) as (members, _), jobs.Job(tmp_path, TARRY_MESH="10.0.0.1:7000") as job:
        for index in (1, 0):
            job.start(index, slow_peer, 0, namespace=members[index])
        assert_close(job.values(), [on_the_cpu(2)[0][1]] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("from_all", [True, False])
def test_a_cut_link_is_an_exception(tmp_path, from_all):
    with (
        jobs.hosts(3) as (members, switch),
        jobs.Job(tmp_path, 3, TARRY_MESH="10.0.0.1:7000", TARRY_MESH_TIMEOUT=10) as job,
    ):
        for index in range(3):
            job.start(index, train_until_failure, tmp_path, 2, "nothing", namespace=members[index])
        jobs.wait_for(tmp_path / "mishap")
        if from_all:
            jobs.ip(f"-n {switch} link set port2 down")
        else:
            # Both still reach the service, and their packets to each other vanish.
            jobs.ip(f"-n {members[1]} neighbour replace 10.0.0.3 lladdr 02:00:00:00:00:01 dev wire nud permanent")
        for index in range(3):
            check_survivor(job, index, "link", "cut", f"on {HOST}")
