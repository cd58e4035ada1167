"""A half-precision sum that is made in parts rounds once."""

import json

import pytest

SCRIPT = "tests/system/sharding/half_products.py"
SPLIT = "products", "convolutions", "sums_and_scatters"


@pytest.mark.parametrize("optimize", ["always", "never"])
def test_on_cpu_devices(run_python, optimize):
    run_python(SCRIPT, *SPLIT, cpus=2, sharding="auto", TARRY_OPTIMIZE=optimize)


def test_on_gpus_whose_matmuls_still_take_halves(run_python, tmp_path):
    journal = tmp_path / "journal"
    run_python(SCRIPT, *SPLIT, gpus=2, sharding="auto", SIM_GPU_JOURNAL=str(journal))
    entries = [json.loads(line) for line in journal.read_text().splitlines()]
    assert {entry["math"] for entry in entries if entry["what"] == "matmul"} == {"f16", "bf16"}
    assert {entry["math"] for entry in entries if entry["what"] == "convolution"} == {"tf32"}


@pytest.mark.parametrize("devices", [{"cpus": 1}, {"gpus": 1}], ids=["cpu", "gpu"])
def test_in_blocks(run_python, devices):
    run_python(SCRIPT, "blocks", TARRY_MEMORY_LIMIT="8000000", TARRY_OPTIMIZE="always", **devices)
