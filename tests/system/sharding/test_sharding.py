"""Several devices give the one-device result."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

SCENARIOS = ["training", "read_between_forward_and_backward", "hints", "use_of_a_split_tensor", "bad_label"]


@pytest.fixture(scope="module")
def run(run_python, tmp_path_factory):
    def run_scenarios(cpus, sharding, names, **settings):
        """Returns a function from a scenario's name to its result."""
        output = tmp_path_factory.mktemp("sharding") / "results.pt"
        run_python(Path(__file__).with_name("scenarios.py"), output, *names, cpus=cpus, sharding=sharding, **settings)
        results, failures = torch.load(output)
        return lambda name: pytest.fail(failures[name]) if name in failures else results[name]

    return run_scenarios


@pytest.fixture(scope="module")
def one(run):
    return run(1, "auto", [*SCENARIOS, "whole_and_split_in_turn", "too_large_for_one_device"])


@pytest.fixture(scope="module")
def two_auto(run):
    # The speeds are measured here, and nothing that they could be changes the outcome.
    return run(
        2, "auto", ["steady_steps", "hints", "training", "bad_label", "whole_and_split_in_turn"], TARRY_SPEEDS=""
    )


@pytest.fixture(scope="module")
def three_always(run):
    return run(3, "always", [*SCENARIOS, "steady_steps"])


@pytest.mark.parametrize("name", ["training", "read_between_forward_and_backward"])
def test_training_matches_one_device(one, three_always, name):
    assert_close(three_always(name), one(name), rtol=1e-4, atol=1e-5)


def test_a_steady_step_compiles_nothing_and_buckets_its_gradients(three_always):
    # One all-reduce counts the labels that are not ignored, and one sums the loss and all gradients.
    assert three_always("steady_steps") == (0, 2)


def test_auto_declines_a_tiny_model(two_auto):
    assert two_auto("steady_steps") == (0, 0)


def test_devices_that_share_cores_split_only_on_a_hint(one, two_auto):
    sums, collectives = two_auto("whole_and_split_in_turn")
    assert collectives == [0, 1, 0, 0, 1, 0]
    assert_close(sums, one("whole_and_split_in_turn")[0])
    assert_close(two_auto("training"), one("training"))
    message, before, after, _ = two_auto("bad_label")
    assert "99" in message
    assert_close(after, before, rtol=0, atol=0)


def test_devices_that_share_cores_split_what_does_not_fit_one(one, run):
    tight = run(2, "auto", ["too_large_for_one_device"], TARRY_SPEEDS="", TARRY_MEMORY_LIMIT="7MB")
    assert_close(tight("too_large_for_one_device"), one("too_large_for_one_device"), rtol=1e-4, atol=1e-5)


def test_hints_are_followed_and_change_no_value(one, two_auto, three_always):
    expected, collectives = one("hints")
    assert collectives == [0, 0, 0]
    for devices in (two_auto, three_always):
        assert_close(devices("hints")[0], expected)
    assert two_auto("hints")[1] == [0, 1, 1]


def test_a_split_tensor_is_like_any_other(one, three_always):
    actual, expected = three_always("use_of_a_split_tensor"), one("use_of_a_split_tensor")
    assert actual.pop("text") == expected.pop("text")
    assert_close(actual, expected, rtol=0, atol=0)


def test_a_bad_label_on_the_last_shard_loses_no_weights(one, three_always):
    message, before, after, next_loss = three_always("bad_label")
    assert "99" in message
    assert_close(after, before, rtol=0, atol=0)
    assert next_loss == pytest.approx(one("bad_label")[-1], rel=1e-5)
