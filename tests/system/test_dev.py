"""How ./dev test counts cases."""

import importlib
from pathlib import Path

import pytest

MIXED = """<testsuites><testsuite>
  <testcase name="good"/> <testcase name="bad"><failure/></testcase> <testcase name="broken"><error/></testcase>
  <testcase name="skipped"><skipped/></testcase> <testcase name="disabled" status="notrun"/>
</testsuite></testsuites>"""
GOOD = '<testsuite><testcase name="good"/></testsuite>'


@pytest.mark.parametrize(
    ("report", "succeeded", "passed", "failed"),
    [
        pytest.param(GOOD, True, 1, 0, id="good"),
        pytest.param(MIXED, False, 1, 2, id="mixed"),
        pytest.param(GOOD, False, 1, 1, id="crash at exit"),
        pytest.param("<testsuite", False, 0, 1, id="truncated report"),
    ],
)
def test_every_failure_counts(monkeypatch, tmp_path, report, succeeded, passed, failed):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    tally = importlib.import_module("run_tests").Tally()
    (tmp_path / "report.xml").write_text(report)
    tally.add("program", tmp_path / "report.xml", succeeded)
    assert (tally.passed, len(tally.failed)) == (passed, failed)
