"""The exception for a failed check. The device returns only the message, so a prefix in it selects the type."""

import torch

INVALID_VALUE, INVALID_INDEX = "invalid value: ", "invalid index: "
FAILED_FACTORIZATION = "failed factorisation: "


class InvalidIndexError(IndexError, RuntimeError):
    """A bad index, given to an op such as `gather` for which PyTorch raises `RuntimeError`."""


def error_for(message: str) -> Exception:
    if FAILED_FACTORIZATION in message:
        return torch.linalg.LinAlgError(message)  # type: ignore[attr-defined]
    if INVALID_VALUE in message:
        return RuntimeError(message)
    return InvalidIndexError(message) if INVALID_INDEX in message else IndexError(message)
