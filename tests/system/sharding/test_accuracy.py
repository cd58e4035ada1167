"""The accuracy tests of tests/system/torch also hold where the work is split, and on GPUs."""

import pytest

STATISTICS = "tests/system/torch/ops/test_statistics.py"
MASKS = "tests/system/torch/ops/test_attention.py::test_finite_masks_of_any_size"
QUICK = "along_any_axis or their_gradients or over_pairs or infinities or finite_masks"


def run_tests(run_python, *arguments, **devices):
    run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, **devices)


def test_on_three_cpu_devices(run_python):
    run_tests(run_python, STATISTICS, MASKS, cpus=3)


def test_on_a_gpu(run_python):
    run_tests(run_python, STATISTICS, MASKS, "-k", QUICK, gpus=1)


@pytest.mark.slow
def test_on_two_gpus(run_python):
    run_tests(run_python, STATISTICS, MASKS, gpus=2)
