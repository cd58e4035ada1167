"""What an op requires of its arguments' values: a number is checked when recording, and a tensor when running."""

from __future__ import annotations

import math
import sys

import torch

from tarry._core.check_errors import INVALID_VALUE
from tarry.lowering.context import current, require
from tarry.lowering.number import example, is_integer, number_parts
from tarry.lowering.primitives import checked, where
from tarry.lowering.value import Value, full


def scalar_range(dtype: torch.dtype) -> tuple[float, float]:
    """The finite numbers that PyTorch converts to `dtype`. It lets an unsigned type wrap a negative one."""
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return limits.min or -limits.max, limits.max


def require_fits(number: float, dtype: torch.dtype) -> None:
    """Rejects a number that overflows `dtype`. A float type also takes infinities and NaN."""
    if dtype == torch.bool:
        return
    if dtype.is_complex:
        for part in number_parts(number):
            require_fits(part, dtype.to_real())
        return
    least, greatest = scalar_range(dtype)
    if not dtype.is_floating_point:
        require(least <= number <= greatest, "the number overflows")
    # A guard costs time in every call, so it is left out if no number of this type can overflow.
    elif greatest < (2**63 if is_integer(number) else sys.float_info.max):
        require(not greatest < abs(number) < math.inf, "the number overflows")


def require_all(valid: Value, message: str) -> None:
    """Fails the execution with a `RuntimeError`, unless every element of `valid` is true."""
    if valid.count():
        one = checked(full((), 1, torch.int64), valid.reduce("min"), INVALID_VALUE + message)
        current.get().checks.append(one != 0)


def after_checks(result: Value) -> Value:
    """`result`, made to depend on each `require_all` of the trace: a check runs only if something uses it."""
    # A choice between two zeros would be simplified away, and the check with it.
    otherwise = int(result.primitive == "constant" and example(result.attributes["value"]) == 0)
    for passed in current.get().checks:
        result = where(passed, result, otherwise)
    return result
