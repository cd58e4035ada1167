"""The checks of attention and dropout, on one device and on several, and what they ask of a GPU."""

import re

import pytest

CHECKS = (
    "attention_drops_what_is_defined",
    "attention_skips_hidden_tiles",
    "attention_under_a_sliding_window",
    "attention_of_one_query",
    "dropout_uses_every_bit",
)
MORE_CHECKS = ("attention_at_other_depths", "gradients_of_one_query")
SCRIPT = "tests/system/gpu/mechanisms.py"


@pytest.fixture(scope="module")
def journal(journal_of):
    return journal_of("mechanisms.py", *CHECKS)


def attention_launches(entries):
    return [entry for entry in entries if entry["what"] == "traffic" and entry["kernel"].startswith("attention")]


def test_dropout_and_masks_take_no_library_product(journal):
    assert not [entry for entry in journal["all"] if entry["what"] == "matmul"]
    launches = attention_launches(journal["attention_drops_what_is_defined"])
    assert ["_dropout_" in entry["kernel"] for entry in launches] == [True] * 6


def test_one_query_is_split_over_its_keys(journal):
    blocks = [entry["blocks"] for entry in attention_launches(journal["one query"])]
    assert blocks == [2 * 2 * 2, 2 * 3]  # Sequences, heads of keys and parts.


def test_a_vector_makes_one_call_of_philox(journal):
    (ptx,) = [entry["ptx"] for entry in journal["dropout 0"] if entry["what"] == "load"]
    assert re.search(r"st\.global\.v4", ptx)
    assert 10 <= len(re.findall(r"\bmul\.\w+\.[su]\d+ .*, (3528531795|-766435501|3449720151|-845247145);", ptx)) <= 20


@pytest.mark.slow
def test_generation_on_a_gpu_runs_no_pass(journal_of, tmp_path):
    settings = {"TARRY_OPTIMIZE": "auto", "TARRY_DUMP_DIR": str(tmp_path)}
    journal = journal_of("mechanisms.py", "attention_over_a_growing_cache", **settings)
    assert len(attention_launches(journal["all"])) == 5
    assert list(tmp_path.glob("graph-*")) and not list(tmp_path.glob("**/*select-routines*"))


def test_on_three_cpus(run_python):
    run_python(SCRIPT, *CHECKS, *MORE_CHECKS, cpus=3)


@pytest.mark.slow
def test_unfused_on_one_cpu(run_python):
    run_python(SCRIPT, *CHECKS, *MORE_CHECKS, TARRY_OPTIMIZE="never")


@pytest.mark.slow
def test_on_two_gpus(run_python):
    run_python(SCRIPT, *CHECKS, *MORE_CHECKS, gpus=2)
