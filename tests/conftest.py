"""Fixtures for the tests that use the device in this process."""

import pytest


@pytest.fixture
def no_fallbacks():
    """Fails a test in which one of PyTorch's own kernels computed something."""
    import tarry

    tarry.reset_metrics()
    yield
    assert not tarry.metrics()["fallbacks"], tarry.explain()
