"""The `tarry` command, and whole scripts under it and under other launchers."""

import contextlib
import re
import shutil
import signal
import subprocess
import sys
import time

import jobs
import pytest
from jobs import command, is_gone, output

EXAMPLE = jobs.ROOT / "examples/train_mnist.py"

PLACE = """
import torch, tarry
total = tarry.from_local(torch.full((2,), tarry.process_index() + 1.0)).sum().item()
print("place", tarry.process_index(), *tarry.devices(), total, "seed", torch.initial_seed(), flush=True)
"""

# Needs no PyTorch, and so starts at once.
FAMILY = """
import os, signal, subprocess, sys, time
index = os.environ["TARRY_PROCESS_INDEX"]
child = subprocess.Popen(["sleep", "600"]) if sys.argv[1] == "children" else None
signal.signal(signal.SIGTERM, lambda *_: (print("ending", end="", file=sys.stderr), sys.exit(3)))
print(os.getpid(), child.pid if child else "")
time.sleep(600)
"""


def check_places(text, devices):
    found = sorted(re.findall(r"place (\d) (.*) seed (\d+)", text))
    assert [(index, rest) for index, rest, _ in found] == [(index, f"{devices} 6.0") for index in "01"]
    assert found[0][2] == found[1][2]


def test_launch_runs_a_script_as_one_mesh(tmp_path):
    text = output(tmp_path, "tarry", "launch", "-n", "2", "--", "-c", PLACE, cpus=2)
    assert sorted(line[:11] for line in text.splitlines()) == ["[0] place 0", "[1] place 1"]
    check_places(text, "cpu:0 cpu:1 cpu:2 cpu:3")


@pytest.mark.parametrize(("number", "family"), [(signal.SIGTERM, "children"), (signal.SIGKILL, "alone")])
def test_launch_forwards_signals_and_leaves_no_orphans(tmp_path, number, family):
    line = ["tarry", "launch", "-n", "2", "--", "-c", FAMILY, family]
    pipe = subprocess.PIPE
    with subprocess.Popen(line, env=jobs.environment(tmp_path), stdout=pipe, stderr=pipe, text=True) as launcher:
        pids = [pid for _ in range(2) for pid in launcher.stdout.readline().split()[1:]]
        launcher.send_signal(number)
        errors = launcher.communicate(timeout=jobs.HANG_SECONDS)[1]
    assert pids and all(map(is_gone, pids))
    if number == signal.SIGTERM:
        assert launcher.returncode == 3
        assert "[0] ending\n" in errors and "[1] ending\n" in errors and "process 1 exited with status 3" in errors


def test_the_command_explains_its_errors(tmp_path):
    with jobs.free_address() as unserved:
        for arguments, part in [
            (["launch", "-n", "0", "x.py"], "positive number"),
            (["status"], "HOST:PORT"),
            (["mesh", "nonsense"], "host:port"),
            (["status", unserved], "no mesh service answers"),
        ]:
            result = command(tmp_path, "tarry", *arguments)
            assert result.returncode and part in result.stderr


def one_step_then_wait(directory):
    from training import Training

    Training("tarry").step(0).item()
    Training("tarry").step(1).item()
    jobs.wait_for(directory / "go on")


def test_the_service_runs_alone_and_shows_its_members(tmp_path):
    with jobs.Job(tmp_path, cpus=2) as job:
        service = job.enter_context(subprocess.Popen(["tarry", "mesh"], env=job.variables, stdout=subprocess.PIPE))
        job.callback(service.kill)
        assert b"serving" in service.stdout.readline()
        job.start_all(one_step_then_wait, tmp_path)
        rows = [rf"{i} .* {job.processes[i][0].pid} +running +1 +cpu:{2 * i}-cpu:{2 * i + 1} +\S+:\d+" for i in (0, 1)]
        deadline = time.monotonic() + jobs.HANG_SECONDS
        jobs.wait_for(tmp_path / "tarry/latest-mesh")
        while not re.search("\n".join(rows), text := output(tmp_path, "tarry", "status")):
            assert time.monotonic() < deadline, text
            time.sleep(0.5)
        assert "refused" in command(tmp_path, "tarry", "status", TARRY_MESH_TOKEN="guess").stderr
        (tmp_path / "go on").touch()
        job.values()
        assert service.wait(jobs.HANG_SECONDS) == 0


@pytest.mark.slow
def test_python_runs_the_command_too(tmp_path):
    check_places(output(tmp_path, sys.executable, "-m", "tarry", "launch", "-n", "2", "--", "-c", PLACE), "cpu:0 cpu:1")


@pytest.mark.slow
def test_torchrun_divides_a_hosts_gpus(tmp_path):
    (tmp_path / "place.py").write_text(PLACE)
    text = output(tmp_path, *jobs.torchrun(2), tmp_path / "place.py", gpus=4, SIM_GPU_HOST=1)
    check_places(text, "cuda:0 cuda:1 cuda:2 cuda:3")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_open_mpi_divides_a_hosts_devices(tmp_path):
    line = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", sys.executable, "-c", PLACE]
    check_places(output(tmp_path, *line, cpus=4), "cpu:0 cpu:1 cpu:2 cpu:3")


@pytest.mark.slow
@pytest.mark.parametrize("devices", [{"cpus": 2}, {"gpus": 2}])
def test_parity_on_two_processes(tmp_path, devices):
    line = ["tarry", "launch", "-n", "2", jobs.ROOT / "benchmarks/parity.py", "--sharded", "mlp", "cnn"]
    assert output(tmp_path, *line, **devices).count("mlp: ok; cnn: ok") == 2


def losses(text):
    return [float(loss) for loss in re.findall(r"step \d loss: (\S+)", text)]


def check_example(directory, *launcher):
    """`launcher` starts two processes."""
    arguments = [EXAMPLE, "--epochs=1", "--print-losses=4"]
    expected = losses(output(directory, sys.executable, *arguments))
    assert len(expected) == 4
    assert sorted(losses(output(directory, *launcher, *arguments))) == pytest.approx(sorted(expected * 2), rel=1e-3)


@pytest.mark.slow
def test_the_example_runs_unchanged(tmp_path):
    check_example(tmp_path, "tarry", "launch", "-n", "2")


SLURM = """
ClusterName=test
SlurmctldHost=node1(10.0.0.1)
NodeName=node1 NodeAddr=10.0.0.1
NodeName=node2 NodeAddr=10.0.0.2
PartitionName=all Nodes=node[1-2] Default=YES
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
MpiDefault=none
SlurmUser=root
StateSaveLocation={0}
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/%n.pid
SlurmdSpoolDir={0}/%n
"""


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, ["slurmctld", "slurmd", "srun"])), reason="needs Debian's slurm-wlm")
def test_the_example_runs_under_slurm(tmp_path, monkeypatch):
    """On a cluster of its own, whose two nodes are network namespaces."""
    (tmp_path / "slurm.conf").write_text(SLURM.format(tmp_path))
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n10.0.0.1 node1\n10.0.0.2 node2\n")
    # Unlike the default, it leaves the machine's control groups alone.
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    for node in ("node1", "node2"):
        (tmp_path / node).mkdir()
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    with jobs.hosts(2) as (members, _), contextlib.ExitStack() as daemons:

        def on(node):
            setup = f'hostname node{node} && mount --bind {tmp_path}/hosts /etc/hosts && exec "$@"'
            return ["ip", "netns", "exec", members[node - 1], "unshare", "--uts", "--mount", "sh", "-c", setup, "sh"]

        for node, daemon in ((1, "slurmctld"), (1, "slurmd"), (2, "slurmd")):
            daemons.callback(daemons.enter_context(subprocess.Popen([*on(node), daemon, "-D"])).terminate)
        check_example(tmp_path, *on(1), "srun", "--nodes=2", "--immediate=120", sys.executable)
