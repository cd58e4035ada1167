"""The runner that many tests share must not hide a failure, or pass for a case that it never ran."""

import sys

import case_runner
import pytest


@pytest.mark.parametrize("failing", [lambda: 1 / 0, lambda: pytest.fail("no"), sys.exit])
def test_a_failure_is_reported_and_later_cases_still_run(failing, capsys):
    ran = []
    assert case_runner.run({"bad": failing, "good": lambda: ran.append("good")})
    assert ran == ["good"] and "FAILED\nTraceback" in capsys.readouterr().out


def test_a_name_chooses_a_case_or_its_variants():
    ran = []
    assert not case_runner.run({name: name for name in ("a.1", "a.2", "b.1", "b.2", "c")}, ["a", "b.2"], ran.append)
    assert ran == ["a.1", "a.2", "b.2"]


@pytest.mark.parametrize(("cases", "names"), [({"a": print}, ["a", "b"]), ({}, [])])
def test_a_missing_case_is_an_error(cases, names):
    with pytest.raises(ValueError, match="there are no"):
        case_runner.run(cases, names)
