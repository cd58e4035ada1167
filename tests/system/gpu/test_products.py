"""What padding, addends and resident rows ask of the device, while checks/products.py checks the numbers."""

import pytest
from gpu_journal import of

CHECKS = ("padded_loss", "padded_attention", "long_softmax", "one_pass_norms", "peeled_loops", "addends")
LOGITS, ACTIVATIONS = 8192 * 50257 * 2, 8192 * 768 * 4  # In bytes.


@pytest.fixture(scope="module")
def journal(journal_of):
    return journal_of("mechanisms.py", *CHECKS, SIM_GPU_PTXAS="", TARRY_CUDA_DISABLE="tuning")


@pytest.fixture(scope="module")
def large(journal_of):
    settings = {"SIM_GPU_SAMPLE": "8", "SIM_GPU_MEMORY": str(80 << 30), "SIM_GPU_PTXAS": ""}
    return journal_of("large_rows.py", TARRY_OPTIMIZE="always", TARRY_CUDA_DISABLE="tuning", **settings)


def moved(entries, key="bytes"):
    return sorted((entry[key] for entry in of(entries, "traffic")), reverse=True)


@pytest.mark.parametrize("name", ["padded_loss_0", "padded_loss_0.1", "padded_attention"])
def test_odd_products_are_aligned(journal, name):
    assert {(entry["math"], entry["alignment"]) for entry in of(journal[name], "matmul")} == {("bf16", 16)}


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_cross_entropy_passes_over_the_logits_once_each_way(large, smoothing):
    """They are read twice, and their gradient is written."""
    entries = large[f"loss_{smoothing}"]
    backward, forward, *rest = moved(entries)
    assert backward < 2.1 * LOGITS and forward < 1.1 * LOGITS
    # The weight and its gradient are cast.
    assert sum(rest) < 0.7 * LOGITS
    assert sum(moved(entries, "wide_bytes")) > 0.99 * sum(moved(entries))
    assert [entry["alignment"] for entry in of(entries, "matmul")] == [16] * 3


@pytest.mark.parametrize(("norm", "saved"), [("layer_norm", 1), ("rms_norm", 2)])
def test_a_norm_passes_over_its_input_once_each_way(large, norm, saved):
    """Each row also reads the parameters. PyTorch's RMS norm saves its input both raw and scaled."""
    assert 2 * ACTIVATIONS < sum(moved(large[f"{norm}_forward"])) < 4.1 * ACTIVATIONS
    first, *rest = moved(large[f"{norm}_backward"])
    assert 3 * ACTIVATIONS < first < (3.2 + saved) * ACTIVATIONS and sum(rest) < 0.2 * ACTIVATIONS


def test_an_odd_length_moves_16_bytes_at_a_time(journal):
    assert sum(moved(journal["peeled_loops"], "wide_bytes")) > 0.99 * sum(moved(journal["peeled_loops"]))


def test_the_library_adds_a_matrix(journal):
    assert [entry["addend"] for entry in of(journal["addends"], "matmul")] == [1, 1, 1]
    assert not of(journal["addends"], "traffic")


def test_the_ways_back_give_the_same_numbers(journal_of):
    checks = "padded_attention", "long_softmax", "peeled_loops", "addends"
    entries = journal_of("mechanisms.py", *checks, SIM_GPU_PTXAS="", TARRY_CUDA_DISABLE="padding,rows,epilogues,tuning")
    assert min(entry["alignment"] for entry in of(entries["padded_attention"], "matmul")) == 2
    assert not any(entry["addend"] for entry in of(entries["all"], "matmul"))


@pytest.mark.slow
def test_on_two_gpus(journal_of):
    assert of(journal_of("mechanisms.py", *CHECKS, gpus=2)["all"], "collective")


@pytest.mark.slow
def test_the_built_in_kernel_adds_a_matrix(journal_of):
    assert not of(journal_of("mechanisms.py", "addends", SIM_GPU_REFUSE_CALLS="1")["all"], "matmul")
