"""CUDA graphs: a capture runs nothing, and each replay records the captured calls again on the same tensors.

A replay runs no Python and no dispatcher, and is compiled like any other work. See captured_graph.h in the shim.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from tarry._core import native, stand_in

_pools = itertools.count(1)
_captures: dict[int, int] = {}  # The handle of the graph that each thread is capturing.


def is_current_stream_capturing() -> bool:
    return bool(_captures) and threading.get_ident() in _captures


def graph_pool_handle() -> tuple[int, int]:
    """Only a name: the graphs' temporaries all come from the device's one allocator."""
    return 0, next(_pools)


def _release(handle: int, thread: int) -> None:
    """A graph that is reset or dropped in the middle of its capture ends that capture."""
    if _captures.get(thread) == handle:
        del _captures[thread]
    torch.ops.tarry.release_graph(handle)


class CUDAGraph:
    def __init__(self, keep_graph: bool = False, **_: Any) -> None:
        self._handle: int | None = None
        self._release: Callable[[], Any] = lambda: None
        self._pool: Any = None

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global", **_: Any) -> None:
        if self._handle is not None:
            raise RuntimeError(
                "This CUDAGraph instance already owns a captured graph. To capture a new graph, create a new instance."
            )
        stand_in.translated["torch.cuda.CUDAGraph"] += 1
        self._handle, self._pool = torch.ops.tarry.begin_capture(), pool or graph_pool_handle()
        self._release = release = weakref.finalize(self, _release, self._handle, threading.get_ident())
        release.atexit = False
        _captures[threading.get_ident()] = self._handle

    def capture_end(self) -> None:
        torch.ops.tarry.end_capture(self._captured("capture_end"))
        del _captures[threading.get_ident()]

    def replay(self) -> None:
        torch.ops.tarry.replay(self._captured("replay"))
        native.core.tarry_sync(0)

    def reset(self) -> None:
        self._release()
        self._handle = None

    def pool(self) -> Any:
        self._captured("pool")
        return self._pool

    def instantiate(self) -> None:
        """The first replay compiles the graph."""
        self._captured("instantiate")

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Does nothing: a replay advances whichever generators the capture used."""

    def enable_debug_mode(self) -> None:
        """Does nothing: TARRY_DUMP_DIR shows what a replay runs."""

    def _captured(self, method: str) -> int:
        if self._handle is None:
            raise RuntimeError(f"Called CUDAGraph::{method} without a preceding successful capture.")
        return self._handle


class graph:
    def __init__(
        self, cuda_graph: CUDAGraph, pool: Any = None, stream: Any = None, capture_error_mode: str = "global", **_: Any
    ) -> None:
        self.cuda_graph, self.pool = cuda_graph, pool

    def __enter__(self) -> None:
        # The first replay's graph is then the same as that of any other.
        native.core.tarry_sync(0)
        self.cuda_graph.capture_begin(self.pool)

    def __exit__(self, *_: object) -> None:
        self.cuda_graph.capture_end()
