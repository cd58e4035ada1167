"""Libraries, unmodified, give the CPU's results on any number of devices, split their work and store no matrix."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path
from subprocess import TimeoutExpired

import pytest
import torch

MATRIX_BYTES = 4 * 2203**2

KERNELS = ["rbf", "rbf_ard", "matern", "matern_ard"]
CHOLESKY = [f"cholesky_{kernel}" for kernel in KERNELS]
ITERATIVE = [f"cg_{kernel}" for kernel in KERNELS]
PLAIN = ["ridge", "sinkhorn", "log_sinkhorn"]
RECURRENT = ["GConvGRU", "DCRNN", "TGCN"]
CELLS = [*RECURRENT, "A3TGCN2"]
QUICK = ["cholesky_rbf", "cg_matern_ard", "deep_kernel", *PLAIN, *CELLS]

needs_data = pytest.mark.skipif("CHICKENPOX_JSON" not in os.environ, reason="set CHICKENPOX_JSON to the data's path")


def each(names, counts=(1, 2, 3), quick=QUICK):
    cases = [
        pytest.param(name, devices, marks=[] if devices == 2 and name in quick else [pytest.mark.slow])
        for devices in counts
        for name in names
    ]
    return pytest.mark.parametrize(("name", "devices"), cases)


@pytest.fixture(scope="module")
def outcome(request, run_python, tmp_path_factory):
    """Finds a program's results. One process for each device count runs all that the chosen tests need."""
    wanted = defaultdict(set)
    for test in request.session.items:
        skipped = any(mark.args[0] for mark in test.iter_markers("skipif"))
        if test.path == request.path and "outcome" in test.fixturenames and not skipped:
            name, devices = test.callspec.params["name"], test.callspec.params["devices"]
            for count in (devices, 1) if "share" in test.fixturenames else (devices,):
                wanted[count].add(name)

    @functools.cache
    def run(devices):
        output = tmp_path_factory.mktemp("libraries") / "results.pt"
        try:
            run_python(Path(__file__).with_name("programs.py"), output, *sorted(wanted[devices]), cpus=devices)
        except (AssertionError, TimeoutExpired) as error:  # Or each test would start the process again.
            return dict.fromkeys(wanted[devices], str(error))
        return torch.load(output)

    def find(name, devices):
        result = run(devices)[name]
        return pytest.fail(result) if isinstance(result, str) else result

    return find


@pytest.fixture
def share(outcome, name, devices):
    """The busiest device's part of the arithmetic that one device does alone."""
    split, whole = (outcome(name, count)["metrics"]["fitting"] for count in (devices, 1))
    assert split["collectives"] > 0 == whole["collectives"]
    return split["dot_flops"] / whole["dot_flops"]


def assert_agrees(result, tolerance):
    """The tolerance is relative to each tensor's largest element."""
    for key, expected in result["cpu"].items():
        bound = tolerance * expected.abs().max().item()
        torch.testing.assert_close({key: result["tarry"][key]}, {key: expected}, rtol=0, atol=bound)
    for metrics in result["metrics"].values():
        assert not metrics["fallbacks"]


@each([*CHOLESKY, "deep_kernel", "variational", *PLAIN, *CELLS])
def test_agrees_with_the_cpu(outcome, name, devices):
    assert_agrees(outcome(name, devices), 1e-4)


@each(ITERATIVE)
def test_conjugate_gradients_agree_with_the_cpu(outcome, name, devices):
    # Each side stops within 1e-4 of its solution, and may take one iteration more than the other.
    assert_agrees(outcome(name, devices), 1e-3)


@needs_data
@each([f"chickenpox_{cell}" for cell in CELLS])
def test_real_data_agrees_with_the_cpu(outcome, name, devices):
    assert_agrees(outcome(name, devices), 1e-4)


@each([*ITERATIVE, *PLAIN])
def test_no_matrix_is_stored(outcome, name, devices):
    # Not even a device's part of one.
    for phase, metrics in outcome(name, devices)["metrics"].items():
        assert metrics["peak_bytes"] < MATRIX_BYTES / max(devices, 2), phase


@each([*ITERATIVE, *PLAIN], counts=(2, 3), quick=PLAIN)
def test_a_matrix_is_split(share, devices):
    assert share == pytest.approx(1 / devices, rel=0.05)


@each(RECURRENT, counts=(2, 3))
def test_one_graph_is_split_by_nodes(share, name, devices):
    # The first device takes the odd one of 301 nodes, so its share is a little more than an even one.
    by_nodes = (300 / devices + 1.01) / 301
    # TGCN projects its 4 inputs before it passes messages. Where edges are split, each device needs all of that:
    # 3 gates, forward and backward, of 4 by 32, beside 3 gates, in three dots each, of 64 by 32.
    projections = 3 * 2 * 4 / (3 * 2 * 4 + 3 * 3 * 64) if name == "TGCN" else 0
    assert 300.5 / 300 / devices < share < projections + (1 - projections) * by_nodes


@each(["A3TGCN2"], counts=(2, 3))
def test_a_batch_is_split(share, devices):
    # Its 12 snapshots divide evenly, unlike its 11 nodes.
    assert share == pytest.approx(1 / devices, rel=1e-3)


def figures(output, pattern):
    return [float(figure) for figure in re.search(pattern, output).groups()]


def assert_small(output):
    peak, matrix = figures(output, r"peak memory: (\S+) MB; one matrix: (\S+) MB")
    assert peak < matrix / 2


@pytest.mark.slow
class TestExamples:
    @pytest.fixture
    def run(self, run_python):
        return lambda name, *arguments: run_python(f"examples/{name}.py", *arguments, cpus=2)

    def test_gaussian_process(self, run, tmp_path):
        output = run("gaussian_process", "--points=2500", f"--plot={tmp_path / 'fit.png'}")
        assert figures(output, r"noise: (\S+)") == pytest.approx([0.3], abs=0.06)
        assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
        assert_small(output)

    def test_deep_kernel(self, run):
        assert figures(run("deep_kernel"), r"accuracy: (\S+)%")[0] > 85

    def test_kernel_ridge(self, run):
        output = run("kernel_ridge", "--points=3000")
        assert figures(output, r"error: (\S+)")[0] < 0.05  # The noise is 0.1.
        assert_small(output)

    @pytest.mark.parametrize("flags", [[], ["--log-domain"]])
    def test_sinkhorn(self, run, flags):
        output = run("sinkhorn", "--points=3000", *flags)
        assert figures(output, r"misplaced mass: (\S+)")[0] < 1e-3
        assert_small(output)

    @needs_data
    def test_temporal_graph(self, run):
        output = run("temporal_graph", "--model=A3TGCN2", f"--data={os.environ['CHICKENPOX_JSON']}")
        loss, baseline = figures(output, r"test loss: (\S+); always predicting zero: (\S+)")
        assert loss < baseline
