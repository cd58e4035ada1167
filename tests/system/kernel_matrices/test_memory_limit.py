"""Matrices under a small memory limit, and map-reduce kernels on other devices than this process's."""

import pytest

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("cpus", "sharding"), [(2, "auto"), pytest.param(1, "auto", marks=slow), pytest.param(3, "always", marks=slow)]
)
def test_small_limit(run_python, cpus, sharding):
    output = run_python(
        "tests/system/kernel_matrices/limited.py", cpus=cpus, sharding=sharding, TARRY_MEMORY_LIMIT="60000000"
    )
    assert output.split()[-1] == "matrix_that_cannot_be_stored"


@pytest.mark.parametrize("cpus", [3, pytest.param(1, marks=slow)])
def test_recomputed_values_are_found_again(run_python, cpus):
    assert run_python(
        "tests/system/kernel_matrices/recomputed.py", cpus=cpus, TARRY_MEMORY_LIMIT="45000000"
    ).split() == ["done"]


@pytest.mark.parametrize(
    ("cpus", "features", "dtype", "limit"),
    [
        (1, "40", "float32", "8GB"),
        (1, "70", "float64", "24MB"),
        pytest.param(1, "70", "float32", "12MB", marks=slow),
        (3, "40", "float32", "12MB"),
    ],
)
def test_a_maximum_is_found_again_through_any_view(run_python, cpus, features, dtype, limit):
    output = run_python(
        "tests/system/kernel_matrices/recomputed.py", features, dtype, cpus=cpus, TARRY_MEMORY_LIMIT=limit
    )
    assert output.split() == ["done"]


@pytest.mark.parametrize("gpus", [1, pytest.param(3, marks=slow)])
def test_product_on_simulated_gpus(run_python, gpus):
    assert "error" in run_python("benchmarks/kernel_methods.py", "product", "--points=2100", gpus=gpus)


@slow
@pytest.mark.parametrize(
    "devices", [{"cpus": 3}, {"gpus": 1}, {"cpus": 1, "TARRY_OPTIMIZE": "always"}], ids=["3 cpus", "gpu", "optimised"]
)
def test_map_reduce(run_python, devices):
    assert " passed" in run_python("-m", "pytest", "-q", "tests/system/kernel_matrices/test_map_reduce.py", **devices)
