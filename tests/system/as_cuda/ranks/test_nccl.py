"""Programs that make "nccl" groups. Each is in this folder, and compares itself with one process on the CPU."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from tarry_common import reserve_port

HERE = Path(__file__).parent
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]
ON_BOTH = [{"cpus": 2}, pytest.param({"gpus": 2}, marks=pytest.mark.slow)]


@pytest.fixture
def run(run_python, tmp_path):
    settings = {"XDG_CACHE_HOME": str(tmp_path), "TARRY_MESH_TOKEN": "a test's", "TARRY_MESH_TIMEOUT": "600"}
    return functools.partial(run_python, **settings, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", SIM_GPU_HOST="1")


@pytest.fixture
def address():
    with reserve_port("127.0.0.1") as reserved:
        yield reserved


@pytest.mark.parametrize("devices", ON_BOTH)
def test_groups(run, devices):
    assert run(HERE / "groups.py", "backends", "gloo_alone", "steady_steps", "failure", **devices).count("holds") == 4


@pytest.mark.slow
@pytest.mark.parametrize("devices", ON_BOTH)
def test_zero_and_fsdp(run, devices):
    assert "holds" in run(HERE / "groups.py", "wrappers", **devices)


def recorded(size, kind="cuda"):
    """Ranks whose collectives are in their graphs know the devices of all."""
    return [[" ".join(f"{kind}:{index}" for index in range(size)), False]] * size


def through_the_host(*shares):
    """The first rank warns."""
    return [[" ".join(f"cuda:{index}" for index in share), rank == 0] for rank, share in enumerate(shares)]


def check_shares(run, cases, **devices):
    assert json.loads(run(HERE / "shares.py", json.dumps(list(cases)), **devices)) == list(cases.values())


def test_ranks_divide_the_gpus(run):
    cases = {
        ("start_processes", 2, "early"): recorded(2),
        ("start_processes", 3, "late"): through_the_host([0], [0], [1]),
    }
    check_shares(run, cases, gpus=2)


@pytest.mark.slow
def test_more_ways_to_divide_gpus(run):
    cases = {
        ("start_processes", 1, "early"): [["cuda:0 cuda:1 cuda:2", False]],
        ("start_processes", 2, "early"): through_the_host([0], [1, 2]),
        ("Process", 2, "late"): through_the_host([0], [1, 2]),
        ("Process", 3, "late"): recorded(3),
        ("Process", 2, "early"): through_the_host([0, 1, 2], [0, 1, 2]),
    }
    check_shares(run, cases, gpus=3)


@pytest.mark.slow
def test_ranks_on_the_cpu_have_one_device_each(run):
    cases = {("start_processes", 2, "early"): recorded(2, "cpu"), ("Process", 3, "late"): recorded(3, "cpu")}
    check_shares(run, cases, cpus=4)


@pytest.mark.slow
@pytest.mark.parametrize("when", ["early", "late"])
def test_ranks_under_torchrun_leave_no_gpu_idle(run, tmp_path, when):
    # Forced sharding would split the early work over the processes, after which they cannot become ranks.
    sharding = "auto" if when == "early" else "always"
    run(*TORCHRUN, "--nproc-per-node=2", HERE / "shares.py", tmp_path, when, gpus=4, sharding=sharding)
    results = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    assert results == through_the_host([0, 1], [2, 3])


@pytest.mark.parametrize("devices", ON_BOTH)
def test_a_tutorial(run, address, devices):
    assert "the same weights" in run(HERE / "tutorial.py", address.rpartition(":")[2], **devices)


@pytest.mark.parametrize("devices", ON_BOTH)
def test_a_rank_for_each_of_device_count_uses_all_devices(run, address, devices):
    kind = "cuda" if "gpus" in devices else "cpu"
    assert f"rank 0 of 1 on {kind}:0 {kind}:1 split: True" in run(HERE / "classifier.py", f"tcp://{address}", **devices)


@pytest.mark.slow
@pytest.mark.parametrize("gpus", [1, 2])
def test_two_hosts_with_a_rank_each(run, address, gpus):
    def host(node):
        arguments = HERE / "classifier.py", f"tcp://{address}", "--nodes=2", f"--node={node}"
        return run(*arguments, gpus=gpus, SIM_GPU_HOST=str(node + 1))

    with ThreadPoolExecutor() as pool:
        for node, text in enumerate(pool.map(host, range(2))):
            assert f"rank {node} of 2 on cuda:0 cuda:1 split: True" in text


@pytest.mark.parametrize(
    ("processes", "size", "devices", "flags"),
    [
        ("2", 2, {"cpus": 2}, []),
        pytest.param("gpu", 1, {"cpus": 2}, [], marks=pytest.mark.slow),
        pytest.param("2", 2, {"gpus": 2}, ["--compile"], marks=pytest.mark.slow),
    ],
)
def test_a_language_model_under_torchrun(run, processes, size, devices, flags):
    text = run(*TORCHRUN, f"--nproc-per-node={processes}", HERE / "language_model.py", *flags, **devices)
    kind = "cuda" if "gpus" in devices else "cpu"
    assert text.count(f"of {size} has the same losses on {kind}:0 {kind}:1\n") == size
