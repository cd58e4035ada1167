"""Compares outcomes with exceptions.py, and counts them."""

from collections import Counter, defaultdict

import exceptions
from judge import VERDICTS
from plans import DTYPES, MODES
from suites import SUITES


def is_surprise(outcome):
    """Whether an outcome is worse than the list allows."""
    entry = outcome.entry
    if outcome.verdict == "error":
        return not (error := exceptions.find(exceptions.ERRORS, entry)) or error.text not in outcome.details
    if outcome.verdict == "fallback":
        return not exceptions.find(exceptions.FALLBACKS + exceptions.ERRORS, entry)
    if outcome.verdict == "wrong":
        return not (known := exceptions.find(exceptions.DIFFERENCES, entry)) or known.text not in outcome.details
    return False


def _worst(outcomes):
    return max((outcome.verdict for outcome in outcomes if outcome.verdict), key=VERDICTS.index, default=None)


def _rows(results):
    rows = defaultdict(Counter)
    for entry, by_number in results.items():
        outcomes = list(by_number.values())
        if verdict := _worst(outcomes):
            run = sum(outcome.verdict is not None for outcome in outcomes)
            rows[entry[:3]].update({verdict: 1, "entries": 1, "run": run, "left": outcomes[0].samples - len(outcomes)})
    return rows


def complaints(results):
    for entry, by_number in sorted(results.items()):
        outcomes, where = list(by_number.values()), f"{entry.name} ({', '.join(entry[:3])})"
        if surprises := list(filter(is_surprise, outcomes)):
            worst = next(outcome for outcome in surprises if outcome.verdict == _worst(surprises))
            how_many = f"{len(surprises)} of {len(outcomes)} samples"
            yield f"{where}, {how_many}, such as {worst.sample}: {worst.verdict}: {worst.details}"
        elif entry[1:3] == ("ops", "float32") and len(outcomes) == outcomes[0].samples:
            for verdict, listed in (("error", exceptions.ERRORS), ("fallback", exceptions.FALLBACKS)):
                if exceptions.find(listed, entry) and all(outcome.verdict != verdict for outcome in outcomes):
                    yield f"{where}: no longer has the {verdict} that exceptions.py lists"


def table(results):
    yield "| Suite | Mode | Dtype | Entries | Samples run | Right | With no fallback | Error | Different |"
    yield "|---" * 9 + "|"
    rows = _rows(results)
    for suite, mode, dtype in ((s, m, d) for s in SUITES for m in MODES for d in DTYPES if (m, s, d) in rows):
        row = rows[mode, suite, dtype]
        shares = [f"{n} ({n / row['entries']:.1%})" for n in (row["lowered"] + row["fallback"], row["lowered"])]
        samples = f"{row['run']} of {row['run'] + row['left']}" if row["left"] else f"all {row['run']}"
        cells = suite, mode, dtype, row["entries"], samples, *shares, row["error"], row["wrong"]
        yield f"| {' | '.join(map(str, cells))} |"
