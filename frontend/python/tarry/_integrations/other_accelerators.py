"""Explains why no backward pass runs on "cuda" in a process that has imported tarry.

PyTorch has one accelerator at a time, and a registered device always wins. Its autograd engine gives streams only to
that accelerator's tensors, and hits an internal assertion at a gradient on any other. No hook changes that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tarry._core.patching import wrap

_ASSERTION = "opt_ready_stream && opt_parent_stream"
_EXPLANATION = (
    "PyTorch cannot run a backward pass through tensors on 'cuda' (or another accelerator) once tarry is imported, "
    "since its autograd serves one accelerator in a process. Move them to 'tarry', detach them, or train on 'cuda' in "
    "a process that does not import tarry. If GPU_NUM_DEVICES or CPU_NUM_DEVICES is set, `import torch` imports tarry "
    "too, unless TORCH_DEVICE_BACKEND_AUTOLOAD=0."
)


def _run_backward(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except RuntimeError as error:
        if _ASSERTION in str(error):
            raise RuntimeError(_EXPLANATION) from None
        raise


def install() -> None:
    wrap(torch.autograd, "_engine_run_backward", _run_backward)
