import pytest
import torch


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    """On a GPU, convolutions would use TF32, as they do on "cuda"."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
