"""The source lines that tarry reports, such as "/a/train.py:7, in timm/layers/drop.py:40, where an::op falls back"."""

from __future__ import annotations

import dataclasses
import linecache
import os
import re

from tarry._core import native, progress

_LONGEST_CODE = 100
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
        return _place(self.file, self.number)


def _place(file: str, number: int) -> str:
    name_cell = getattr(getattr(progress.ipython(), "compile", None), "format_code_name", lambda _: None)
    cell = name_cell(file)
    return f"{' '.join(cell)}, line {number}" if cell else f"{file}:{number}"


def with_names_of_cells(text: str) -> str:
    """A notebook keeps each cell in a file whose name means nothing to the user."""
    return re.sub(r"(\S+):(\d+)", lambda found: _place(found[1], int(found[2])), text) if progress.ipython() else text


def _line(file: str, number: int) -> Line:
    in_libraries = (prefix + file for prefix, _ in native.LIBRARY_PREFIXES if "/" in file and not os.path.isabs(file))
    path = next(filter(os.path.isfile, in_libraries), file)
    code = linecache.getline(path, number).strip()
    return Line(file, number, code if len(code) <= _LONGEST_CODE else f"{code[:_LONGEST_CODE]}...", path != file)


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
