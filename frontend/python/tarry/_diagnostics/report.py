"""Sets out the report of `explain`, as text and as HTML."""

from __future__ import annotations

import dataclasses
import html
import textwrap

from tarry._diagnostics.findings import Finding

_TITLE = "Worth mending, the costliest first:"
_NO_FINDINGS = "Nothing stands out as worth mending."
_WIDTH = 116


@dataclasses.dataclass(frozen=True)
class Contents:
    findings: tuple[Finding, ...]
    sections: dict[str, str]
    """Each text by its title, which only HTML shows."""

    def as_text(self) -> str:
        findings = [_finding_as_text(number, finding) for number, finding in enumerate(self.findings, 1)]
        return "\n\n".join([_TITLE if findings else _NO_FINDINGS, *findings, *self.sections.values()])

    def as_html(self) -> str:
        items = "".join(map(_finding_as_html, self.findings))
        head = f"<p><b>{_TITLE}</b></p><ol>{items}</ol>" if items else f"<p><b>{_NO_FINDINGS}</b></p>"
        sections = "".join(
            f'<details{"" if items else " open"}><summary style="display: list-item">{_element("b", title)}</summary>'
            f"{_element('pre', text)}</details>"
            for title, text in self.sections.items()
        )
        # These classes keep a notebook from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{head}{sections}</div>'


def _finding_as_text(number: int, finding: Finding) -> str:
    lines = [f"{number}. {finding.cost}: {finding.problem}"]
    for word, line in zip(("at", "in"), finding.lines, strict=False):
        lines.append(f"   {word} {line.place}" + (f": {line.code}" if line.code else ""))
    return "\n".join([*lines, textwrap.fill(finding.advice, _WIDTH, initial_indent="   ", subsequent_indent="   ")])


def _finding_as_html(finding: Finding) -> str:
    places = "".join(
        f"<br>{word} {html.escape(line.place)} {_element('code', line.code) if line.code else ''}"
        for word, line in zip(("at", "in"), finding.lines, strict=False)
    )
    advice = _element("i", finding.advice)
    return f"<li><p>{_element('b', finding.cost)}: {html.escape(finding.problem)}{places}<br>{advice}</p></li>"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"
