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


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", ["bazel", "oldest", "newest in part"]),
        ("--all", ["bazel", "oldest", "newest in part", "oldest sweep"]),
        ("--newest-torch", ["newest"]),
        ("--newest-torch --all", ["newest", "newest sweep"]),
        ("--newest-torch tests/kit", ["newest in part"]),
        ("tests/kit", ["oldest in part"]),
        ("//ir:all", ["bazel"]),
    ],
)
def test_what_runs_on_which_pytorch(monkeypatch, arguments, expected):
    root = Path(__file__).parents[2]
    monkeypatch.syspath_prepend(root / "tools")
    tool, ran = importlib.import_module("run_tests"), []

    def run_python(command, scratch, directory, PYTHONPATH="", **_):
        paths = [word for word in command if word.startswith("tests/")]
        assert all((root / path).exists() for path in paths)
        release = "newest" if PYTHONPATH.startswith(str(tool.newest_torch.DIRECTORY)) else "oldest"
        ran.append(release + (" sweep" if command == tool.SWEEP else " in part" if paths else ""))
        return True

    monkeypatch.setattr(tool, "run_python", run_python)
    monkeypatch.setattr(tool, "run_bazel", lambda *_: ran.append("bazel"))
    monkeypatch.setattr(tool, "try_build", lambda *_: True)
    monkeypatch.setattr(tool.newest_torch, "install", lambda: None)
    assert tool.main(arguments.split()) == 0
    assert ran == expected
