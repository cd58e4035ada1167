"""A factorisation reads its `info` back to raise an error. A file cannot, so its graph checks `info` instead."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

from tarry._core.check_errors import FAILED_FACTORIZATION
from tarry._export import capture
from tarry.lowering import Value, aten, checked, rule

_library = torch.library.Library("tarry", "FRAGMENT")
_library.define("check_info(Tensor info, str op) -> Tensor")


@rule(torch.ops.tarry.check_info, meta=False)
def _check_info(info: Value, op: str) -> Value:
    """True, or the execution fails."""
    message = f"{FAILED_FACTORIZATION}{op} could not be completed for its input (error code: {{}})"
    return (checked(info.to(torch.int64), info == 0, message) == 0).reduce("min")


@contextlib.contextmanager
def deferring_checks() -> Iterator[list[Tensor]]:
    """Collects a boolean for each check that this thread makes."""
    checks: list[Tensor] = []
    thread = threading.get_ident()

    def check_errors(info: Tensor, op: str, *, is_matrix: bool) -> None:
        if threading.get_ident() == thread:
            checks.append(torch.ops.tarry.check_info(info, op))
        else:
            aten._linalg_check_errors(info.cpu(), op, is_matrix=is_matrix)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_linalg_check_errors", check_errors, "PrivateUse1")
        yield checks


def attach(checks: list[Tensor], outputs: dict[str, Tensor]) -> None:
    """Makes the smallest output depend on the checks, since a check runs only if something uses it."""
    carriers = [name for name, tensor in outputs.items() if tensor.numel()]
    if checks and not carriers:
        raise capture.export_error("", "it checks a factorisation, and so has to return a tensor, such as its loss")
    for passed in checks:
        carrier = outputs[min(carriers, key=lambda name: outputs[name].numel())]
        carrier.masked_fill_(~passed, 0)
