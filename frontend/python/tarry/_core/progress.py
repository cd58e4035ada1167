"""A line that says what a long pause is for. It shows only on a terminal or in a notebook, and is cleared afterwards.

This module needs no native library, since it also serves while the shim is being built.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

DELAY_SECONDS = 2.0
_REFRESH_SECONDS = 0.25
_STDERR = 2
_PROCESS = os.getpid()

# A terminal's codes. `_DOWN` scrolls at the last row, and keeps the column.
_DOWN, _UP, _SAVE_CURSOR, _RESTORE_CURSOR, _ERASE_REST = "\x1bD", "\x1b[A", "\x1b7", "\x1b8", "\x1b[K"


class Line(Protocol):
    def show(self, text: str) -> None: ...
    def clear(self) -> None: ...


class _TerminalLine:
    """Is drawn below the cursor, which stays where it is. So a progress bar or an unfinished line is left intact."""

    def __init__(self) -> None:
        self._rows_below = 0  # 0 while nothing is shown.

    def show(self, text: str) -> None:
        with contextlib.suppress(OSError):
            if not self._rows_below and _lock_terminal():
                self._rows_below = max(_rows_of_tqdm(), 1)
            if self._rows_below:
                # A line that wraps could not be erased. Outside ASCII, a character may take two columns.
                narrow = "".join(c if " " <= c <= "~" else "?" for c in text)
                self._draw(narrow[: (os.get_terminal_size(_STDERR).columns or 80) - 1])

    def clear(self) -> None:
        if self._rows_below:
            with contextlib.suppress(OSError):
                self._draw("")
                fcntl.lockf(_STDERR, fcntl.LOCK_UN)
            self._rows_below = 0

    def _draw(self, text: str) -> None:
        rows = self._rows_below
        os.write(_STDERR, f"{_DOWN * rows}{_SAVE_CURSOR}\r{text}{_ERASE_REST}{_RESTORE_CURSOR}{_UP * rows}".encode())


def _lock_terminal() -> bool:
    """Of the processes that share a terminal, only the one with its lock shows a line."""
    try:
        fcntl.lockf(_STDERR, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True


def _rows_of_tqdm() -> int:
    """Does without tqdm's lock, since the paused thread may hold it."""
    bars = getattr(getattr(sys.modules.get("tqdm.std"), "tqdm", None), "_instances", ())
    return max((abs(bar.pos) + 1 for bar in list(bars) if hasattr(bar, "pos")), default=0)


class _NotebookLine:
    def __init__(self) -> None:
        self._output: Any = None

    def show(self, text: str) -> None:
        if self._output is None:
            self._output = sys.modules["IPython.display"].display({"text/plain": text}, raw=True, display_id=True)
        else:
            self._output.update({"text/plain": text}, raw=True)

    def clear(self) -> None:
        if self._output is not None:
            self._output.update({"text/plain": "", "text/html": ""}, raw=True)
            self._output = None


def ipython() -> Any:
    """The running IPython shell, or None."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def new_line() -> Line | None:
    """None if there is nowhere to show it."""
    if os.environ.get("TARRY_PROGRESS") == "0" or os.getpid() != _PROCESS:
        return None
    if hasattr(ipython(), "kernel") and "IPython.display" in sys.modules:
        return _NotebookLine()
    return _TerminalLine() if os.isatty(_STDERR) and os.environ.get("TERM") != "dumb" else None


def message(what: str, seconds: float) -> str:
    return f"tarry [{int(seconds) // 60}:{int(seconds) % 60:02}] {what}"


@contextlib.contextmanager
def pause(describe: Callable[[], str]) -> Iterator[None]:
    """If the block takes long, keeps showing what `describe` returns. Another thread calls it."""
    line, begin, ended = new_line(), time.monotonic(), threading.Event()
    if line is None:
        yield
        return

    def watch() -> None:
        ended.wait(DELAY_SECONDS)
        while not ended.is_set():
            line.show(message(describe(), time.monotonic() - begin))
            ended.wait(_REFRESH_SECONDS)

    watcher = threading.Thread(target=watch, name="tarry progress", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
        line.clear()
