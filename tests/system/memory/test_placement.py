"""Tensors stay where they lie, and no device ever holds a whole model, from loading to saving."""

from pathlib import Path

import pytest

CASES = Path(__file__).with_name("placement_cases.py")
# The model has 1.4 MB of weights. With gradients and two moments, that is 5.6 MB.
LOADING_LIMIT, TRAINING_LIMIT = "650000", "2600000"
LOADING = [
    "hints_hold",
    "hand_placed_weights_hold",
    "loading_over_a_model",
    "initialising_on_the_device",
    "materialising",
    "converting",
    "foreign_kernels",
    "a_loaded_step_count_keeps_its_type",
]
MORE_TRAINING = [
    "mixed_precision",
    "bfloat16_weights",
    "moving_average",
    "frozen_layers_with_adapters",
    "lbfgs",
    "sparse_adam",
    "optimizer",
]


@pytest.mark.parametrize(
    ("limit", "names"),
    [
        pytest.param(LOADING_LIMIT, LOADING, id="loading"),
        pytest.param(TRAINING_LIMIT, ["training", "clipping_and_accumulation"], id="training"),
        pytest.param(LOADING_LIMIT, ["hugging_face"], id="Hugging Face", marks=pytest.mark.slow),
        pytest.param(TRAINING_LIMIT, MORE_TRAINING, id="every optimizer", marks=pytest.mark.slow),
    ],
)
def test_a_model_that_needs_four_devices(run_python, limit, names):
    output = run_python(CASES, *names, cpus=4, sharding="auto", TARRY_MEMORY_LIMIT=limit)
    assert output.count(": holds") >= len(names)


@pytest.mark.slow
def test_loading_onto_four_gpus(run_python):
    names = ["hand_placed_weights_hold", "loading_over_a_model", "materialising"]
    output = run_python(CASES, *names, gpus=4, sharding="auto", TARRY_MEMORY_LIMIT=LOADING_LIMIT)
    assert output.count(": holds") == len(names)
