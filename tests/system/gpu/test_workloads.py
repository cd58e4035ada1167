"""What can be known without a GPU of the workloads' speed on one.

The simulator runs only a few blocks of each kernel here, so even the sizes that are meant for a GPU are compiled.
"""

import collections
import os
import re
import subprocess

import pytest

WORKLOADS = ("mlp", "cnn", "resnet18", "gpt", "graph_gru", "kernel_product")
QUICK = {("cnn", "large", "f32", 90), ("gpt", "small", "autocast", 80), ("kernel_product", "small", "f32", 90)}
CASES = [
    pytest.param(case, id="-".join(map(str, case)), marks=() if case in QUICK else pytest.mark.slow)
    for name in WORKLOADS
    for size in (("small",) if name == "mlp" else ("small", "large"))
    for case in ((name, size, math, capability) for math in ("f32", "autocast") for capability in (80, 90))
]
SECTOR_BYTES = 32
MULTIPROCESSORS = 132
MANY_BYTES = 64 << 20  # An H100 takes several launches' time over them.
# Of each sector that is used, and of the bytes that move 16 at a time. Scatters have rows of 144 bytes, and on sm_80 an
# atomic for each element.
LEAST_SHARES = {"graph_gru": (0.75, 0.25)}
POINTS = {"small": 10_000, "large": 100_000}  # Of the kernel product.


@pytest.fixture(scope="module", params=CASES)
def run(request, journal_of):
    name, size, math, capability = request.param
    settings = {"SIM_GPU_SAMPLE": "3", "SIM_GPU_MEMORY": str(80 << 30), "SIM_GPU_PTXAS": ""}
    journal = journal_of("steps.py", name, f"--{size}", f"--{math}", SIM_GPU_CAPABILITY=str(capability), **settings)
    return journal, request.param


def modules_of(journal):
    texts = [entry["ptx"] for entry in journal["all"] if entry["what"] == "load"]
    return {re.search(r"\.entry (\w+)", ptx)[1]: ptx for ptx in texts}


def assert_no_spills(modules, capability, directory):
    assert modules
    for name, ptx in modules.items():
        (directory / "kernel.ptx").write_text(ptx)
        command = [os.environ["SIM_GPU_PTXAS"], f"-arch=sm_{capability}", "-v", "-o", os.devnull, "kernel.ptx"]
        report = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, f"{name}: {report}"


def test_no_kernel_spills(run, tmp_path):
    journal, (*_, capability) = run
    assert_no_spills(modules_of(journal), capability, tmp_path)


@pytest.mark.slow
def test_attention_of_other_depths_is_right_and_does_not_spill(journal_of, tmp_path):
    modules = modules_of(journal_of("mechanisms.py", "attention_in_full", SIM_GPU_PTXAS=""))
    kernels = {name: ptx for name, ptx in modules.items() if name.startswith("attention")}
    assert len(kernels) == 3 * 7
    for capability in (80, 90):
        assert_no_spills(kernels, capability, tmp_path)


def test_no_kernel_computes_in_float64(run):
    """Most GPUs do so at a 32nd or a 64th of their speed in float32."""
    journal, _ = run
    modules = modules_of(journal)
    warm = {entry["kernel"] for entry in journal["warm"] if entry["what"] == "traffic"}
    assert warm and not {name for name in warm if re.search(r"^\s*(@\S+\s+)?\w[\w.]*\.f64\b", modules[name], re.M)}


def test_a_warm_step_is_one_graph_launch(run):
    journal, _ = run
    counts = collections.Counter(entry["what"] for entry in journal["warm"])
    assert counts["graph"] == 1
    assert not any(counts[what] for what in ("launch", "matmul", "convolution", "instantiate", "free"))


def test_memory_is_accessed_in_whole_sectors_and_16_bytes_at_a_time(run):
    journal, (name, size, *_) = run
    traffic = [entry for entry in journal["warm"] if entry["what"] == "traffic"]
    if name == "kernel_product":
        # Its main kernel reads points of 12 bytes, and is fast because a warp reads each once for many pairs.
        main = max(traffic, key=lambda entry: entry["sectors"])
        assert SECTOR_BYTES * main["sectors"] <= 0.5 * POINTS[size] ** 2
        traffic.remove(main)
    sectors, used, wide = (sum(entry[key] for entry in traffic) for key in ("sectors", "bytes", "wide_bytes"))
    print(f"{name} {size}: {used / (SECTOR_BYTES * sectors):.0%} of each sector, {wide / used:.0%} in 16 bytes")
    least_used, least_wide = LEAST_SHARES.get(name, (0.9, 0.85))
    assert used >= least_used * SECTOR_BYTES * sectors and wide >= least_wide * used


def test_a_kernel_that_moves_much_memory_has_blocks_for_every_multiprocessor(run):
    journal, _ = run
    traffic = [entry for entry in journal["warm"] if entry["what"] == "traffic"]
    assert not [entry for entry in traffic if entry["bytes"] > MANY_BYTES and entry["blocks"] < MULTIPROCESSORS]


def test_contiguous_kernels_move_nothing_but_whole_sectors_16_bytes_at_a_time(journal_of):
    journal = journal_of("mechanisms.py", "contiguous_kernels")
    traffic = [entry for entry in journal["contiguous_kernels"] if entry["what"] == "traffic"]
    assert len(traffic) >= 11
    for entry in traffic:
        assert SECTOR_BYTES * entry["sectors"] == entry["bytes"] == entry["wide_bytes"] > 0, entry
