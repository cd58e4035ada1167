"""Shows the progress line while compilation keeps the program waiting."""

from __future__ import annotations

import ctypes

from tarry._core import native, progress
from tarry._diagnostics import sites


class _Display:
    def __init__(self) -> None:
        self._line: progress.Line | None = None

    def __call__(self, what: bytes | None, seconds: float) -> None:
        # The output may have been redirected since the last pause.
        line = self._line or progress.new_line()
        self._line = None if what is None else line
        if line and what is None:
            line.clear()
        elif line and what:
            text = sites.with_names_of_cells(what.decode(errors="replace"))
            line.show(progress.message(sites.without_folders(text), seconds))


_show = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_double)(_Display())


def install() -> None:
    if progress.new_line():
        native.core.tarry_set_progress(_show, ctypes.c_double(progress.DELAY_SECONDS))
