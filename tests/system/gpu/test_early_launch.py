"""When a repeated step reaches the simulated GPU, while checks/early_launch.py checks the numbers."""

import collections

import pytest

ISSUED_WORK = ("launch", "matmul", "convolution", "graph")
MOST_GRAPHS = 8
QUICK = (
    "early_training",
    "early_reads_within_a_step",
    "early_inference_at_several_sizes",
    "early_launch_with_late_inputs",
    "wrong_guesses",
    "faults_in_early_stages",
    "other_work_during_a_faulty_guess",
)
SLOW = (
    "early_launch_with_other_inputs",
    "wrong_guesses_back_off",
    "interruptions_of_early_stages",
    "early_launch_is_deterministic",
    "early_launch_holds_no_more_memory",
)


@pytest.fixture(scope="module")
def journal(journal_of):
    return journal_of("mechanisms.py", *QUICK, SIM_GPU_PTXAS="")


def work_in(entries):
    return collections.Counter(entry["what"] for entry in entries if entry["what"] in ISSUED_WORK)


def test_the_device_has_work_before_a_third_of_the_ops_are_recorded(journal):
    """The step is held up halfway through its forward pass, which is the lesser part of its ops."""
    assert work_in(journal["halfway through the forward pass"])["graph"] >= 1


@pytest.mark.parametrize(
    ("phase", "steps"),
    [
        ("loss read last", 1),
        ("read_before_backward", 1),
        ("read_before_update", 1),
        ("late inputs", 1),
        ("inference", 3),
    ],
)
def test_a_warm_step_is_a_few_graphs(journal, phase, steps):
    work = work_in(journal[phase])
    assert set(work) == {"graph"} and steps < work["graph"] <= steps * MOST_GRAPHS
    assert not [entry for entry in journal[phase] if entry["what"] in ("instantiate", "free")]


@pytest.mark.parametrize("phase", ["loss read last", "read_before_backward", "read_before_update"])
def test_the_value_is_downloaded_before_the_rest_of_the_step_is_launched(journal, phase):
    order = [entry["what"] for entry in journal[phase] if entry["what"] in ("graph", "download")]
    assert "graph" in order[order.index("download") :]


@pytest.mark.slow
def test_unusual_loops(journal_of):
    journal_of("mechanisms.py", *SLOW, SIM_GPU_PTXAS="")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"TARRY_OPTIMIZE": "auto"}, {"TARRY_OPTIMIZE": "never"}, {"TARRY_CUDA_DISABLE": "graphs"}], ids=str
)
def test_other_modes(journal_of, settings):
    journal_of("mechanisms.py", *QUICK, SIM_GPU_PTXAS="", **settings)


@pytest.mark.slow
def test_it_can_be_turned_off(journal_of):
    journal = journal_of("mechanisms.py", "early_training", SIM_GPU_PTXAS="", TARRY_CUDA_DISABLE="early_launch")
    assert work_in(journal["loss read last"]) == {"graph": 1}
    assert not work_in(journal.get("halfway through the forward pass", []))
