"""The source lines that tarry reports, such as "/a/train.py:7, in timm/layers/drop.py:40, where an::op falls back"."""

from __future__ import annotations

import dataclasses
import linecache
import os
import re

from tarry._core import native, progress

_SITE = re.compile(r"(?P<lines>.*?)(?:, where (?P<op>\S+) falls back)?", re.DOTALL)
_LINES = re.compile(r"(.*?):(\d+)(?:, in (.*):(\d+))?", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class Line:
    file: str
    """For a library, it starts with the package's name."""
    number: int
    code: str
    """Empty if the file cannot be read."""
    in_library: bool

    @property
    def place(self) -> str:
        """Such as "train.py:7", or "Cell In[3], line 7"."""
        name_cell = getattr(getattr(progress.ipython(), "compile", None), "format_code_name", lambda _: None)
        if cell := name_cell(self.file):
            return f"{' '.join(cell)}, line {self.number}"
        return f"{self.file}:{self.number}"


def _line(file: str, number: int) -> Line:
    for prefix, _ in native.LIBRARY_PREFIXES:
        if not os.path.isabs(file) and "/" in file and os.path.isfile(prefix + file):
            return Line(file, number, linecache.getline(prefix + file, number).strip(), in_library=True)
    return Line(file, number, linecache.getline(file, number).strip(), in_library=False)


def split_fallback(site: str) -> tuple[str, str | None]:
    """The site's lines, and the op that falls back there."""
    parts = _SITE.fullmatch(site)
    assert parts is not None
    return parts["lines"], parts["op"]


def lines_of(site: str) -> tuple[Line, ...]:
    """The user's line, and then that of the library which it called. Either may be missing."""
    parts = _LINES.fullmatch(split_fallback(site)[0])
    pairs = [parts.group(1, 2), parts.group(3, 4)] if parts else []
    return tuple(_line(file, int(number)) for file, number in pairs if file is not None)


def without_folders(text: str) -> str:
    return re.sub(r"[^\s;]*/", "", text)
