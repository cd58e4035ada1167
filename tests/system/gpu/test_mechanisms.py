"""What the driver and the libraries are asked to do, while mechanisms.py checks the numbers."""

import collections
import re
from pathlib import Path

import pytest
from gpu_journal import of

ISSUED_WORK = ("launch", "matmul", "convolution", "graph", "collective")
TENSOR_OP_MATH, COMPUTE_TYPE_REDUCTION = 1, 2


def count(entries):
    return collections.Counter(entry["what"] for entry in entries)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def one_gpu(journal_of, cache):
    checks = "attention", "scores_are_never_stored", "replay", "uploads", "libraries", "launch_shapes"
    checks += ("shared_launch_shapes",)
    return journal_of("mechanisms.py", *checks, TARRY_CACHE_DIR=cache)


@pytest.fixture(scope="module")
def two_gpus(journal_of, cache):
    return journal_of("mechanisms.py", "attention", "overlap", "uploads", gpus=2, TARRY_CACHE_DIR=cache)


def attention_kernels(entries):
    return [entry for entry in of(entries, "launch") if entry["kernel"].startswith("attention")]


def test_attention_is_three_kernels_on_tensor_cores(one_gpu):
    names = [entry["kernel"] for entry in attention_kernels(one_gpu["attention"])]
    variants = "bf16_64_causal", "bf16_64_causal", "f32_16_biased", "f32_16_biased", "f32_8_causal", "f32_8_biased"
    expected = [f"attention_{kind}_{v}" for kind in ("output", "query", "key") for v in variants]
    assert sorted(name.rpartition("_")[0] for name in names) == sorted(expected)  # A name ends in its tile's size.
    modules = [entry["ptx"] for entry in of(one_gpu["attention"], "load") if "attention_" in entry["ptx"]]
    assert len(modules) == len(set(names)) and all("mma.sync" in ptx for ptx in modules)


def test_attention_is_split(two_gpus, one_gpu):
    def first_traffic(journal):
        return next(entry["bytes"] for entry in of(journal["attention"], "traffic") if "attention_" in entry["kernel"])

    assert 2 * first_traffic(two_gpus) == first_traffic(one_gpu)


@pytest.mark.parametrize(
    ("phase", "steps"), [("one model", 2), ("two models", 4), ("after a fault", 2), ("moving donors", 2)]
)
def test_a_warm_step_is_one_graph_although_tensors_move(one_gpu, phase, steps):
    counts = count(one_gpu[phase])
    assert {what: counts[what] for what in ISSUED_WORK if counts[what]} == {"graph": steps}
    assert not counts["instantiate"]
    assert counts["copy"] <= 3 * steps


def test_a_large_upload_has_its_own_stream(one_gpu):
    computing = {entry["stream"] for entry in of(one_gpu["all"], "launch")}
    uploads = of(one_gpu["one model"], "upload")
    assert [entry["bytes"] for entry in uploads if entry["stream"] not in computing] == [520 * 32 * 4] * 2


def test_a_batch_sets_out_before_any_step_asks_for_it(one_gpu):
    assert [entry["bytes"] for entry in of(one_gpu["uploaded early"], "upload")].count(1031 * 768 * 4) == 2


def test_stretches_between_collectives_are_graphs(two_gpus):
    for device in range(2):
        entries = [entry for entry in two_gpus["warm"] if entry["device"] == device]
        letters = {"graph": "g", "collective": "c", "wait": "w", "launch": "!", "matmul": "!"}
        issued = "".join(letters.get(entry["what"], "") for entry in entries)
        assert "g" in issued and "!" not in issued
        # Only from one step's commit to the next step's start does a graph follow a graph.
        assert issued.count("gg") <= 1, issued
        computing = {entry["stream"] for entry in of(entries, "upload")}
        assert {entry["stream"] for entry in of(entries, "collective")} - computing


def test_nothing_is_loaded_or_allocated_after_an_executions_first_collective(journal_of, cache):
    driver = str(Path(__file__).parents[3] / ".build/bin/tests/simgpu/libcuda.so.1")
    journal = journal_of("mechanisms.py", "overlap", gpus=2, TARRY_CACHE_DIR=cache, NVTX_INJECTION64_PATH=driver)
    entries = journal["overlap"] + journal["warm"]
    assert of(entries, "instantiate")
    for thread in {entry["thread"] for entry in of(entries, "collective")}:
        letters = {"collective": "c", "download": "|", "allocate": "!", "free": "!", "load": "!", "instantiate": "!"}
        issued = "".join(
            "|" if entry.get("name") == "tarry execution" else letters.get(entry["what"], "")
            for entry in entries
            if entry["thread"] == thread
        )
        assert "!c" in issued and not re.search(r"c[^|]*!", issued)
    names = {entry["name"] for entry in of(entries, "range")}
    assert any("layer_norm" in name for name in names)
    assert len(of(journal["all"], "range")) == len(of(journal["all"], "end of range"))


@pytest.mark.parametrize("math", ["f32", "tf32", "bf16"])
def test_libraries_are_set_up_for_tensor_cores(one_gpu, math):
    # Earlier convolutions are trials, some of them without tensor cores.
    matmuls, convolutions = of(one_gpu[math], "matmul"), of(one_gpu[math], "convolution")[-2:]
    assert {(entry["math"], entry["alignment"], entry["bias"]) for entry in matmuls} == {(math, 16, 1)}
    assert {(entry["math"], entry["channels_last"]) for entry in convolutions} == {(math, 1)}
    if math == "bf16":
        assert {entry["math_type"] for entry in convolutions} == {TENSOR_OP_MATH}
        schemes = {entry["reduction_schemes"] for entry in of(one_gpu[math], "matmul heuristic")}
        assert schemes == {COMPUTE_TYPE_REDUCTION}
    assert [(entry["algorithm"], entry["gradient"]) for entry in convolutions] == [(5, 0), (5, 1)]


def test_the_fastest_algorithm_and_shape_win_and_are_remembered(one_gpu, journal_of, cache):
    assert [entry["algorithm"] for entry in of(one_gpu["f32"], "matmul")] == [0] * 4 + [1] * 4 + [2] * 4 + [1]
    assert {entry["threads"] for entry in of(one_gpu["trials"], "launch")} == {64, 128, 256}
    assert [entry["threads"] for entry in of(one_gpu["warm"], "launch")] == [128]

    again = journal_of("mechanisms.py", "libraries", "launch_shapes", TARRY_CACHE_DIR=cache)
    assert [entry["algorithm"] for entry in of(again["f32"], "matmul")] == [1]
    assert [entry["algorithm"] for entry in of(again["f32"], "convolution")] == [5, 5]
    assert {entry["threads"] for entry in of(again["trials"], "launch")} == {128}


@pytest.mark.slow
def test_everything_can_be_turned_off(journal_of):
    checks = "attention", "overlap", "libraries"
    entries = journal_of("mechanisms.py", *checks, gpus=2, TARRY_CUDA_DISABLE="all")["all"]
    assert not of(entries, "graph") and not attention_kernels(entries)
    assert {(entry["algorithm"], entry["bias"]) for entry in of(entries, "matmul")} == {(0, 0)}
    assert len({entry["stream"] for entry in entries if "stream" in entry}) == 2


@pytest.mark.slow
def test_a_driver_that_refuses_graphs_costs_only_speed(journal_of):
    entries = journal_of("mechanisms.py", "replay", SIM_GPU_REFUSE_GRAPHS="1")["all"]
    assert of(entries, "instantiate") and not of(entries, "graph")


def test_an_unknown_switch_is_named(run_python):
    program = "import tarry\ntry: tarry.devices(), tarry.metrics()\nexcept RuntimeError as error: print(error)"
    assert "but has 'graph'" in run_python("-c", program, gpus=1, TARRY_CUDA_DISABLE="bias,graph")
