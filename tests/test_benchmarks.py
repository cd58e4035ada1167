"""The benchmarks' own machinery. Nothing here depends on a time."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

import page


def test_a_partial_run_keeps_all_that_it_did_not_measure(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("before\n<!-- a -->\n<!-- end -->\nbetween\n<!-- b -->\n<!-- end -->\nafter\n")
    page.update("a", "one", {"Name": "x"}, {"Time": "1", "First": "5"}, path)
    page.update("a", "one", {"Name": "y"}, {"Time": "2", "First": None}, path)
    page.update("a", "two", {"Name": "x"}, {"Time": "3"}, path)
    page.update("b", "one", {}, {"Rate": "4"}, path)
    page.update("a", "one", {"Name": "x"}, {"Time": "6", "First": None}, path)
    assert page.read("a", path) == {
        "one": [{"Name": "x", "Time": "6", "First": "5"}, {"Name": "y", "Time": "2", "First": ""}],
        "two": [{"Name": "x", "Time": "3"}],
    }
    assert page.read("b", path) == {"one": [{"Rate": "4"}]}
    assert [line for line in path.read_text().split("\n") if line.isalpha()] == ["before", "between", "after"]
    with pytest.raises(ValueError, match="<!-- c -->"):
        page.read("c", path)


def test_the_chart_has_a_bar_for_each_row_of_the_page(tmp_path):
    for machine, rows in page.read("steps").items():
        page.draw(machine, tmp_path / "chart.svg")
        chart = (tmp_path / "chart.svg").read_text()
        assert all(f">{float(row['Ratio']):.2g}<" in chart for row in rows)
    assert (tmp_path / "chart.svg").exists()


@pytest.mark.slow
def test_a_missed_ratio_fails_the_run(run_python):
    line = ["benchmarks/speed.py", "--no-write", "--inference"]
    assert "best peer / tarry: mlp (inference)" in run_python(*line, "mlp=0")
    with pytest.raises(AssertionError, match="geometric mean"):
        run_python(*line, "mlp=1e9")
