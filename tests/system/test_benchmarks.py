"""The benchmarks' own machinery. Nothing here depends on a time."""

import contextlib
import importlib
import sys
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

import page


def test_a_partial_run_keeps_all_that_it_did_not_measure(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("before\n<!-- a -->\n<!-- end -->\nbetween\n<!-- b -->\n<!-- end -->\nafter\n")
    page.update("a", "one", {"Name": "x"}, {"Time": "1", "First": "5"}, path)
    page.update("a", "one", {"Name": "y"}, {"Time": "2", "First": None}, path)
    page.update("a", "two", {"Name": "x"}, {"Time": "3"}, path)
    page.update("b", "one", {}, {"Rate": "4"}, path)
    page.update("a", "one", {"Name": "x"}, {"Time": "6", "First": None}, path)
    assert page.read("a", path) == {
        "one": [{"Name": "x", "Time": "6", "First": "5"}, {"Name": "y", "Time": "2", "First": ""}],
        "two": [{"Name": "x", "Time": "3"}],
    }
    assert page.read("b", path) == {"one": [{"Rate": "4"}]}
    assert [line for line in path.read_text().split("\n") if line.isalpha()] == ["before", "between", "after"]
    with pytest.raises(ValueError, match="<!-- c -->"):
        page.read("c", path)


def test_the_chart_has_a_bar_for_each_row_of_the_page(tmp_path):
    for machine, rows in page.read("steps").items():
        page.draw(rows, machine, tmp_path / "chart.svg")
        chart = (tmp_path / "chart.svg").read_text()
        assert all(f">{float(row['Ratio']):.2g}<" in chart for row in rows)
    assert (tmp_path / "chart.svg").exists()


class FailingProcess(contextlib.AbstractContextManager):
    """Stands in for a contender's process. The contender's name says in which call it fails."""

    def __init__(self, *_):
        self.name = ""

    def __exit__(self, *_):
        pass

    def start(self, name, *_):
        self.name = name
        return self.call("start")

    def call(self, method):
        if method == self.name:
            raise OSError("the peer is broken")
        return 1

    def shutdown(self):
        pass


@pytest.mark.parametrize("together", [False, True])
def test_a_peer_that_fails_is_left_out(monkeypatch, together):
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")  # The import sets it.
    speed = importlib.import_module("speed")
    monkeypatch.setattr(speed, "Process", FailingProcess)
    broken = ["start", "seconds_per_step", "peak_bytes"]
    (result,) = speed.measure({speed.Case("mlp"): [*broken, "eager", "tarry"]}, cold=False, together=together)
    assert list(result.starts) == list(result.seconds) == ["eager", "tarry"] and list(result.failures) == broken


def test_peers_on_a_gpu_get_channels_last_images_and_pinned_batches(monkeypatch):
    importlib.import_module("tarry")  # Without CUDA, only its device can pin.
    contenders = importlib.import_module("contenders")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    work = contenders.tune_for_cuda(contenders.Case("cnn").build("cpu"))
    assert torch.backends.cudnn.benchmark and work.model[4].weight.is_contiguous(memory_format=torch.channels_last)
    assert all(tensor.is_pinned() for batch in work.batches for tensor in batch)
    assert work.step().isfinite()


def test_the_sweep_checks_results_and_ratios(run_python):
    line = ["benchmarks/sweep.py", "--no-write", "--small", "--backward", "soft*us"]
    with pytest.raises(AssertionError, match=r"under 1e\+09: softplus \(small, with backward\)"):
        run_python(*line, "--least=1e9")
    # In a process of its own, since tests/opinfo has a module of the same name.
    checks = """
import runpy, sys, torch
sys.path.insert(0, "benchmarks")
agrees, x = runpy.run_path("benchmarks/sweep.py")["agrees"], torch.arange(9.0)
assert agrees(x + 1e-6, x, random=False) and agrees(x.flip(0), x, random=True)
assert not any(agrees(wrong, x, random=False) for wrong in (x + 0.01, x[None], x.double(), x * torch.nan))
"""
    run_python("-c", checks)


@pytest.mark.slow
def test_every_op_of_the_sweep_agrees_with_eager(run_python):
    assert "geometric mean" in run_python("benchmarks/sweep.py", "--no-write", "--small")


@pytest.mark.slow
def test_each_interface_serves_a_model(run_python):
    output = run_python("benchmarks/serving/serving.py", "--no-write", "perceptron")
    assert all(f" {interface} " in output for interface in ("tarry.load", "tarry-run", "C"))


@pytest.mark.slow
def test_a_missed_ratio_fails_the_run(run_python):
    line = ["benchmarks/speed.py", "--no-write", "--inference"]
    assert "best peer / tarry: mlp (inference)" in run_python(*line, "mlp=0")
    with pytest.raises(AssertionError, match="geometric mean"):
        run_python(*line, "mlp=1e9")
