"""`tarry.explain`, for the whole process or for one block, and the report that `TARRY_EXPLAIN` asks for at exit."""

from __future__ import annotations

import atexit
import ctypes
import dataclasses
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import tarry_common

from tarry._core import fallbacks, native, stand_in
from tarry._diagnostics import findings, profile, sites, structs
from tarry._diagnostics.report import Contents
from tarry._distributed import mesh

_NativeCutSite = structs.mirror(findings.CutSite)
_Visitor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(_NativeCutSite))


@dataclasses.dataclass(frozen=True)
class _Start:
    """A block of the core's journal, and the package's counters when it began. The default is the whole process."""

    block: int = 0
    fallback_calls: Counter[fallbacks.Site] = dataclasses.field(default_factory=Counter)
    fallback_seconds: dict[fallbacks.Site, float] = dataclasses.field(default_factory=dict)
    translated: Counter[str] = dataclasses.field(default_factory=Counter)

    @classmethod
    def now(cls) -> _Start:
        block = native.core.tarry_block_begin()
        return cls(block, fallbacks.by_site.copy(), dict(fallbacks.seconds_by_site), stand_in.counts().copy())


def cut_sites(block: int = 0) -> list[findings.CutSite]:
    cuts: list[findings.CutSite] = []
    keep = _Visitor(lambda _, site: cuts.append(structs.read(findings.CutSite, site.contents)))
    native.core.tarry_block_visit(ctypes.c_int64(block), keep, None)
    return cuts


def _report_since(start: _Start) -> Report:
    calls = fallbacks.by_site - start.fallback_calls
    seconds = {site: fallbacks.seconds_by_site[site] - start.fallback_seconds.get(site, 0) for site in calls}
    sections = {"Graphs": native.explain(start.block).rstrip("\n"), "Fallbacks": fallbacks.explain(calls)}
    sections = {title: sites.with_names_of_cells(text) for title, text in sections.items()}
    if translated := stand_in.counts() - start.translated:
        entries = (f"  {name}: {fallbacks.times(count)}" for name, count in translated.most_common())
        sections["Translated from CUDA"] = "\n".join(["Translated from CUDA:", *entries])
    contents = Contents(findings.find(cut_sites(start.block), calls, seconds), sections)
    report = Report(contents.as_text())
    report._contents = contents
    return report


class Report(str):
    """The text of `tarry.explain()`. A notebook shows it as HTML."""

    _contents: Contents
    _blocks: tuple[BlockReport, ...] = ()

    @property
    def findings(self) -> tuple[findings.Finding, ...]:
        """The things worth mending, the costliest first."""
        return self._contents.findings

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._contents.as_html()

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def __enter__(self) -> BlockReport:
        self._blocks += (BlockReport(),)
        return self._blocks[-1]

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        block, self._blocks = self._blocks[-1], self._blocks[:-1]
        try:
            if error_type is None:
                native.core.tarry_sync(0)
        finally:
            block._end()


class BlockReport:
    """The report on one block: so far, or as it was when the block ended. It has the methods of a `Report`."""

    def __init__(self) -> None:
        self._start = _Start.now()
        self._final: Report | None = None

    def _end(self) -> None:
        self._final = self._report()
        native.core.tarry_block_end(ctypes.c_int64(self._start.block))

    def _report(self) -> Report:
        return self._final or _report_since(self._start)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._report(), name)

    def __repr__(self) -> str:
        return str(self._report())

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def __contains__(self, text: str) -> bool:
        return text in self._report()

    def __len__(self) -> int:
        return len(self._report())

    def __getitem__(self, index: int | slice) -> str:
        return self._report()[index]

    def __add__(self, text: str) -> str:
        return str(self) + text

    def __radd__(self, text: str) -> str:
        return text + str(self)


def explain() -> Report:
    """A report on what is worth mending, where graphs were cut and compiled, what fell back, and what was translated.

    It covers the whole process. `with tarry.explain() as report:` covers only the block, whose end launches its work.
    """
    return _report_since(_Start())


def _report_at_exit(path: Path | None) -> None:
    # A launcher, or a data loader's worker, has the variable too but runs nothing.
    if not cut_sites():
        return
    if path is None:
        if mesh.process_index() == 0:
            print(explain(), file=sys.stderr, flush=True)
        return
    text = f'<!DOCTYPE html><meta charset="utf-8">{explain()._repr_html_()}' if path.suffix == ".html" else explain()
    try:
        profile.own_path(path).write_text(f"{text}\n", encoding="utf-8", errors="replace")
    except OSError as error:
        print(f"tarry: cannot write the report that TARRY_EXPLAIN asks for: {error}\n{explain()}", file=sys.stderr)


def install() -> None:
    setting = os.environ.get("TARRY_EXPLAIN", "")
    answer = tarry_common.ANSWERS.get(setting.strip().lower() or "0")
    if answer is not False:
        atexit.register(_report_at_exit, None if answer else Path(setting).absolute())
