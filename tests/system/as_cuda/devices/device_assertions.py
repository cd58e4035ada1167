"""What the checks of this folder share."""

import contextlib
import sys

import torch

SPELLINGS = ("cuda", "cuda:0", "cuda:3", torch.device("cuda"), torch.device("cuda", 1), 0, 2)


def assert_on_tarry(*values):
    """The representation of a device is not translated."""
    for value in values:
        assert repr(value.device) == "device(type='tarry', index=0)", value.device


@contextlib.contextmanager
def raises(kind, text):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def has_real_gpu():
    return torch._C._has_cuda and torch._C._cuda_getDeviceCount() > 0 and "cuda" in sys.modules["tarry"].devices()[0]
