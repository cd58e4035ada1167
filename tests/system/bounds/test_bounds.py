"""Graphs whose sizes keep changing run padded to bounds."""

import pytest

OPS = "tests/system/bounds/padded_ops.py"


def test_one_device(run_python):
    run_python(OPS)


def test_two_devices(run_python):
    run_python(OPS, "flattened_batch", "classifier", "batch_of_images", "masked_attention", "growing_cache", cpus=2)


def test_gpu(run_python):
    run_python(OPS, "gathers_and_scatters", "attention", "errors_quote_the_real_size", "growing_cache", gpus=1)


@pytest.mark.slow
@pytest.mark.parametrize("devices", [{"cpus": 3}, {"gpus": 1}, {"gpus": 2}], ids=str)
def test_every_case(run_python, devices):
    run_python(OPS, **devices)


def test_random_programs(run_python):
    run_python("tests/system/bounds/random_programs.py", "12")


@pytest.mark.parametrize("cpus", [1, 2])
def test_generation_compiles_few_graphs(run_python, cpus):
    run_python("tests/system/bounds/generation.py", cpus=cpus, sharding="auto")
