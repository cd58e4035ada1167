"""State that is split because it does not fit: on CPU devices, over two processes, and on simulated GPUs."""

import pytest

from tests.system.memory.split_state import LIMIT, SPEEDS

slow = pytest.mark.slow
MODULE = ("-m", "tests.system.memory.split_state")
SETTINGS = {"TARRY_MEMORY_LIMIT": str(LIMIT), "TARRY_SPEEDS": SPEEDS, "sharding": "auto"}


def _assert_hold(output, cases, processes=1):
    assert output.count("): holds") == processes * len(cases), output


@pytest.mark.parametrize(
    "cases",
    [
        (
            "small_batch",
            "uneven_sizes",
            "huge_tied_table",
            "convolutions",
            "recurrence",
            "serving",
            "nearest_rows",
            "many_rows",
            "micro_batches",
        ),
        pytest.param(("large_batch", "mixed_precision"), marks=slow),
    ],
    ids=["quick", "deep"],
)
def test_four_devices(run_python, cases):
    _assert_hold(run_python(*MODULE, *cases, cpus=4, **SETTINGS), cases)


@pytest.mark.parametrize(
    "cases",
    [
        ("huge_tied_table", "many_rows", "serving"),
        pytest.param(
            ("small_batch", "large_batch", "uneven_sizes", "mixed_precision", "recurrence", "convolutions"), marks=slow
        ),
    ],
    ids=["quick", "deep"],
)
def test_two_processes_of_two_devices(run_python, cases):
    output = run_python("-m", "tarry", "launch", "-n", "2", "--", *MODULE, *cases, cpus=2, **SETTINGS)
    _assert_hold(output, cases, processes=2)


def test_four_simulated_gpus(run_python):
    cases = ("small_batch", "huge_tied_table", "convolutions", "serving", "many_rows")
    _assert_hold(run_python(*MODULE, *cases, gpus=4, **SETTINGS), cases)


def test_empty_parts_of_two_tensors_are_not_confused(run_python):
    settings = SETTINGS | {"TARRY_MEMORY_LIMIT": "1800000", "TARRY_SPEEDS": "1.37e11,3.4e10,4.3e9,4e-6"}
    cases = ("three_parts_on_four_devices",)
    _assert_hold(run_python(*MODULE, *cases, cpus=4, **settings), cases)
