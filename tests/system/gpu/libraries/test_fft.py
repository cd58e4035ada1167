"""FFTs stay on the GPU, are split along the batch, and are still right without cuFFT."""

import pytest
from gpu_journal import of


def test_transforms_are_split_along_the_batch(journal_of):
    transforms = of(journal_of("mechanisms.py", "fourier_transforms", gpus=2)["transforms"], "fft")
    assert {entry["math"] for entry in transforms} == {"f32", "f64"}
    assert {entry["batch"] for entry in transforms if entry["math"] == "f64"} == {2}


@pytest.mark.slow
def test_a_warm_step_with_transforms_is_one_graph(journal_of):
    step = journal_of("mechanisms.py", "fourier_operator")["warm operator"]
    assert len(of(step, "graph")) == 1 and not of(step, "fft") and not of(step, "download")


@pytest.mark.parametrize(
    "settings",
    [
        {"SIM_GPU_REFUSE_CALLS": "1"},
        pytest.param({"TARRY_CUDA_DISABLE": "fft"}, marks=pytest.mark.slow),
        pytest.param({"libraries": False}, marks=pytest.mark.slow),
    ],
    ids=["refused", "disabled", "missing"],
)
def test_transforms_without_the_library(journal_of, settings):
    assert not of(journal_of("mechanisms.py", "fourier_transforms", **settings)["all"], "fft")
