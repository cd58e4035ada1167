import pytest
import tarry
import torch


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    """On a GPU, convolutions would use TF32, as they do on "cuda"."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def on_cpu():
    """For a test that reads the device's memory from the host."""
    if not tarry.devices()[0].startswith("cpu"):
        pytest.skip("the host cannot reach a GPU's memory")
