"""What the driver is asked to do, while checks/interop.py checks the numbers."""

import pytest
from gpu_journal import of

CHECKS = "lent_to_an_extension", "launched_on_addresses", "adopted_memory", "pinned_batches", "emptied_cache"


@pytest.fixture(scope="module", params=[1, 2])
def journal(request, journal_of):
    return journal_of("mechanisms.py", *CHECKS, gpus=request.param)


@pytest.mark.slow
def test_steps_still_start_early(run_python):
    output = run_python("tests/system/gpu/mechanisms.py", "launched_within_a_step", "pinned_training", gpus=1)
    assert output.count(": ok") == 2


def test_nothing_that_is_lent_goes_through_the_host(journal):
    assert [entry["kernel"] for entry in of(journal["lending"], "launch")].count("successor") == 9
    assert not of(journal["lending"], "download") and not of(journal["lending"], "upload")


def test_a_pinned_batch_is_sent_from_where_it_lies(journal):
    batch = next(int(phase.split()[-1]) for phase in journal if phase.startswith("batch at"))
    sources = [entry["from"] for entry in of(journal["pinned"], "upload") if entry["bytes"] >= 2**16]
    assert sources and all(batch <= source < batch + 2**17 for source in sources)


def test_emptying_the_cache_frees_memory(journal):
    assert sum(entry["bytes"] for entry in of(journal["emptying"], "free")) >= 2**20


SWITCHED_OFF = """
import operator, pytest, tarry, torch, torchvision
x = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2.1]], device="tarry")
with pytest.warns(match="CPU kernel, through the host"):
    assert torchvision.ops.nms(x, x[:, 3], 0.5).tolist() == [1]
with pytest.raises(RuntimeError, match="TARRY_CUDA_DISABLE"):
    operator.index(x.data_ptr())
with pytest.raises(BufferError, match="TARRY_CUDA_DISABLE"):
    x.__dlpack__()
batch = torch.ones(4).pin_memory()
sent = batch.to("tarry", non_blocking=True)
batch.zero_()
assert batch.is_pinned() and sent.sum() == 4
"""


def test_the_switches_bring_the_copies_back(run_python):
    run_python("-c", SWITCHED_OFF, gpus=1, TARRY_CUDA_DISABLE="lending,pinning")
