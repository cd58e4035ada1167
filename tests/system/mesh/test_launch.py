"""`tarry.launch`, and scripts for PyTorch/XLA on top of it."""

import os
import re
import signal
import socket
import sys
import time

import jobs
import pytest
import tarry
import torch
import torch.distributed as dist

HOST = socket.gethostname()


def introduce(index, directory):
    dist.init_process_group("tarry")
    total = torch.tensor(index + 1).to("tarry")
    dist.all_reduce(total)
    facts = dist.get_rank(), int(os.environ["LOCAL_RANK"]), total.item(), tarry.devices()
    torch.save((facts, os.getpid(), torch.rand(()).item()), directory / f"{index}.pt")


def launch(fn, *args, start_method="fork"):
    """Launches by forking, so that the children need not import again."""
    tarry.launch(fn, args, start_method=start_method)
    return os.getpid()


def check_introductions(directory, kind, count, forked=False):
    facts, pids, numbers = zip(*(torch.load(directory / f"{index}.pt") for index in range(count)), strict=True)
    devices = [f"{kind}:{index}" for index in range(count)]
    assert list(facts) == [(index, index, count * (count + 1) // 2, devices) for index in range(count)]
    # A forked child has its parent's generators.
    assert (len(set(pids)), len(set(numbers))) == (count, 1 if forked else count)
    return list(pids)


@pytest.mark.parametrize(("kind", "count"), [("cpu", 3), ("cuda", 2)])
def test_each_device_gets_a_child(tmp_path, kind, count):
    options = {"gpus": count, "SIM_GPU_HOST": 1} if kind == "cuda" else {"cpus": count}
    (parent,) = jobs.run(tmp_path, launch, introduce, tmp_path, count=1, **options)
    assert parent not in check_introductions(tmp_path, kind, count, forked=True)


@pytest.mark.parametrize("count", [1, 2])
def test_processes_with_one_device_are_the_ranks(tmp_path, count):
    assert jobs.run(tmp_path, launch, introduce, tmp_path, count=count) == check_introductions(tmp_path, "cpu", count)


@pytest.mark.slow
def test_processes_with_several_devices_start_a_mesh_of_their_children(tmp_path):
    parents = jobs.run(tmp_path, launch, introduce, tmp_path, count=2, cpus=2)
    assert not set(parents) & set(check_introductions(tmp_path, "cpu", 4))


def fail(index, directory, how):
    dist.init_process_group("tarry")
    if index == 1:
        dist.barrier()
        if how == "raises":
            raise KeyError("a typo")
        sys.exit(21) if how == "exits" else os.kill(os.getpid(), signal.SIGKILL)
    try:
        dist.barrier()
        dist.barrier()
    except RuntimeError as error:
        (directory / how).write_text(str(error))
        raise


def fail_in_each_way(directory):
    with pytest.raises(KeyError, match="a typo") as caught:
        launch(fail, directory, "raises")
    assert re.search(rf"(?s)in process 1 on {HOST}.*in fail\b", str(caught.value.__cause__))
    with pytest.raises(SystemExit, match="21"):
        launch(fail, directory, "exits")
    with pytest.raises(RuntimeError, match=f"process 1 on {HOST} was ended by signal 9") as caught:
        launch(fail, directory, "dies")
    assert "in process 0" in str(caught.value.__cause__)


def test_the_first_failure_reaches_the_parent_and_the_others(tmp_path):
    jobs.run(tmp_path, fail_in_each_way, tmp_path, count=1, cpus=2)
    for how, part in (("raises", "KeyError"), ("exits", "left early"), ("dies", "killed")):
        assert re.search(f"process 1 on {HOST} .*{part}", (tmp_path / how).read_text())


def linger(index, directory):
    signal.signal(signal.SIGTERM, lambda *_: ((directory / f"saved {index}").touch(), sys.exit()))
    (directory / f"pid {index}").write_text(str(os.getpid()))
    (directory / str(index)).touch()
    time.sleep(jobs.HANG_SECONDS)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_children_hear_of_a_signal_and_do_not_outlive_their_parent(tmp_path, number):
    with jobs.Job(tmp_path, count=1, cpus=2) as job:
        parent = job.start(0, launch, linger, tmp_path)
        for index in "01":
            jobs.wait_for(tmp_path / index)
        os.kill(parent.pid, number)
        assert all(jobs.is_gone((tmp_path / f"pid {index}").read_text()) for index in "01")
        assert len(list(tmp_path.glob("saved *"))) == (2 if number == signal.SIGTERM else 0)


def run_xla(directory, script, *arguments, launcher=(sys.executable,), **options):
    return jobs.output(directory, *launcher, "-m", "tarry.xla", jobs.ROOT / script, *arguments, **options)


def test_every_name_of_pytorch_xla(tmp_path):
    text = run_xla(tmp_path, "tests/system/mesh/xla_names.py", tmp_path, cpus=2)
    assert text.count("all is well on 2 ranks") == 1
    assert len(re.findall(r"\| Training Device=tarry:0/\d Epoch=1 Step=2 Loss=0.50000 Rate=3.00", text)) == 2
    assert len(re.findall(r"\| Test Device=tarry:0/\d (Step=2 Epoch=1|Accuracy=97.50) Time=", text)) == 4


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "cpus", "ranks"), [((sys.executable,), 1, 1), (jobs.torchrun(2), 2, 2)])
def test_those_names_without_children(tmp_path, launcher, cpus, ranks):
    text = run_xla(tmp_path, "tests/system/mesh/xla_names.py", tmp_path, launcher=launcher, cpus=cpus)
    assert f"all is well on {ranks} ranks" in text


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "flags"), [({"cpus": 4}, ["--ddp"]), ({"gpus": 4, "SIM_GPU_HOST": 1}, [])])
def test_the_xla_example_trains(tmp_path, devices, flags):
    text = run_xla(tmp_path, "examples/xla_mnist.py", "--epochs=1", *flags, **devices)
    assert float(re.search(r"test accuracy over 4 ranks: (\S+)%", text)[1]) > 85
