"""Picks the few things in a program that are worth mending, and says how to mend each."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tarry._core import fallbacks
from tarry._diagnostics import sites

_MOST_FINDINGS = 5
# Any program reads a few values, and compiles again for its second step and for its last, short batch.
_LEAST_READS = 5
_LEAST_RECOMPILATIONS = 3
_LEAST_SLOWDOWN = 0.1

_SAME_OPERATIONS = "Run the same operations in every step: choose with torch.where or a mask instead of in Python."
_SAME_TENSORS = "Keep the same tensors alive in every step: delete, or do not collect, those that you no longer need."
# By the causes in frontend/diagnostics/recompile_causes.cc and frontend/compile.
_ADVICE_BY_CAUSE = {
    "sizes changed": "Pad or bucket the inputs to a few fixed sizes, and use a mask where you now select elements.",
    "it was padded": "Sort or bucket the inputs, so that their sizes lie closer together.",
    "a dtype changed": "Convert the inputs to one dtype before this line.",
    "an argument that shapes": "Keep dimensions, sizes and modes constant, or give them only a few values.",
    "other tensors were alive": _SAME_TENSORS,
    "a slice": "Index with a tensor of positions, which may change freely.",
    "its inputs lay": "Give the inputs one placement, with tarry.shard or tarry.replicate.",
    "optimised it ran out": "Use a smaller batch, or free some tensors.",
}
_ADVICE_ON_READS = (
    "Keep the value on the device and read it less often: add up metrics as tensors and print them every few steps, "
    "and use torch.where in place of an `if` on a tensor or of indexing with a mask."
)
# By the start of a library's file, and by a part of its line.
_ADVICE_ON_READS_BY_LIBRARY = {
    ("transformers/trainer.py", "isnan("): "Pass logging_nan_inf_filter=False to TrainingArguments.",
    ("transformers/trainer.py", "tr_loss"): "Raise logging_steps in TrainingArguments.",
    ("transformers/trainer.py", "grad_norm"): "Raise logging_steps in TrainingArguments.",
    ("lightning", "value.item()"): "Raise the Trainer's log_every_n_steps, and log fewer values with prog_bar=True.",
}
_ADVICE_ON_MEMORY = (
    "Use more devices or a smaller batch, free the tensors that you no longer need, or raise TARRY_MEMORY_LIMIT if it "
    "is set. tarry.plan() estimates the time on other devices."
)
_ADVICE_ON_FALLBACKS = "Express it with other operations, or move it out of the loop."


@dataclasses.dataclass(frozen=True)
class CutSite:
    """As `tarry_cut_site` in frontend/api/diagnostics_api.h."""

    source: str
    reads: int
    read_seconds: float
    cause: str
    example: str
    recompilations: int
    recompile_seconds: float
    slowdown: float
    seconds_lost_to_memory: float


@dataclasses.dataclass(frozen=True)
class Finding:
    """One thing worth mending."""

    seconds: float
    """About what it has cost."""
    problem: str
    lines: tuple[sites.Line, ...]
    advice: str

    @property
    def cost(self) -> str:
        return f"{self.seconds:.1f} s" if self.seconds >= 1 else f"{1e3 * self.seconds:.1f} ms"


def find(
    cuts: Sequence[CutSite], calls: Mapping[fallbacks.Site, int], seconds: Mapping[fallbacks.Site, float]
) -> tuple[Finding, ...]:
    """The costliest first. `calls` and `seconds` are those of the fallbacks."""
    found = [*_recompilations(cuts), *_reads(cuts), *_tight_memory(cuts), *_fallbacks(cuts, calls, seconds)]
    return tuple(sorted(found, key=lambda finding: -finding.seconds)[:_MOST_FINDINGS])


def _recompilations(cuts: Iterable[CutSite]) -> Iterator[Finding]:
    for cut in cuts:
        if cut.recompilations >= _LEAST_RECOMPILATIONS:
            problem = f"Compiled again {cut.recompilations} times, as {cut.cause}"
            problem += f" (last time, {cut.example})." if cut.example else "."
            known = (advice for cause, advice in _ADVICE_BY_CAUSE.items() if cut.cause.startswith(cause))
            yield Finding(cut.recompile_seconds, problem, sites.lines_of(cut.source), next(known, _SAME_OPERATIONS))


def _reads(cuts: Iterable[CutSite]) -> Iterator[Finding]:
    for cut in cuts:
        if cut.reads >= _LEAST_READS and sites.split_fallback(cut.source)[1] is None:
            lines = sites.lines_of(cut.source)
            problem = f"Read a value back {cut.reads} times, and each time cut the graph and waited for it."
            yield Finding(cut.read_seconds, problem, lines, _advise_on_reads(lines))


def _tight_memory(cuts: Iterable[CutSite]) -> Iterator[Finding]:
    for cut in cuts:
        if cut.slowdown >= _LEAST_SLOWDOWN:
            problem = f"To fit in memory, a graph recomputes or moves values, which adds about {cut.slowdown:.0%}."
            yield Finding(cut.seconds_lost_to_memory, problem, sites.lines_of(cut.source), _ADVICE_ON_MEMORY)


def _advise_on_reads(lines: Sequence[sites.Line]) -> str:
    if not lines or not (line := lines[-1]).in_library:
        return _ADVICE_ON_READS
    for (file, code), advice in _ADVICE_ON_READS_BY_LIBRARY.items():
        if line.file.startswith(file) and code in line.code:
            return advice
    library = line.file.partition("/")[0]
    return f"The read is inside {library}. Call it on larger batches, or turn off the check or the logging that reads."


def _fallbacks(
    cuts: Iterable[CutSite], calls: Mapping[fallbacks.Site, int], seconds: Mapping[fallbacks.Site, float]
) -> Iterator[Finding]:
    reading: dict[tuple[str, str | None], float] = collections.defaultdict(float)
    for cut in cuts:
        reading[sites.split_fallback(cut.source)] += cut.read_seconds
    for site, count in calls.items():
        op, (route, reason), source = site
        problem = f"{op} fell back to {fallbacks.kernel_of(route)} {fallbacks.times(count)}, because {reason}."
        cost = seconds[site] + reading.pop((source, op), 0)
        yield Finding(cost, problem, sites.lines_of(source), _ADVICE_ON_FALLBACKS)
