"""The report of tarry.explain(): what it puts first, one block, and how a notebook shows it."""

import html.parser
import linecache
import pickle
import sys
import time
import types

import pytest
import tarry
import torch
from tarry._core import stand_in

pytestmark = pytest.mark.filterwarnings("ignore:tarry runs")


@torch.library.custom_op("test_report::slow", mutates_args=(), device_types="cpu")
def slow(x: torch.Tensor, seconds: float) -> torch.Tensor:
    time.sleep(seconds)
    return x.clone()


@pytest.fixture
def x():
    x = torch.rand(141, 3).to("tarry")
    tarry.sync()
    return x


def test_it_starts_with_the_costliest_thing_to_mend(x):
    with tarry.explain() as report:
        for _ in range(6):
            x.exp().sum().item()
        slow(x, 0.5)
        for rows in (2, 6, 14, 30, 62, 126):  # Too far apart to be padded.
            kept = x[:rows].clone().tanh()
            tarry.sync()
    costs = [finding.seconds for finding in report.findings]
    assert costs == sorted(costs, reverse=True)
    by_code = {finding.lines[0].code: finding for finding in report.findings}
    assert by_code.keys() == {"x.exp().sum().item()", "slow(x, 0.5)", "tarry.sync()"}
    assert "test_report::slow fell back" in by_code["slow(x, 0.5)"].problem and by_code["slow(x, 0.5)"].seconds >= 0.5
    assert "Read a value back 6 times" in by_code["x.exp().sum().item()"].problem
    assert "sizes changed" in by_code["tarry.sync()"].problem and "Pad" in by_code["tarry.sync()"].advice
    first, line = report.findings[0], report.findings[0].lines[0]
    assert report.splitlines()[2:4] == [f"1. {first.cost}: {first.problem}", f"   at {line.place}: {line.code}"]
    assert line.place.startswith(f"{__file__}:") and kept.shape == (126, 3)


def test_sizes_that_one_padded_graph_serves_are_nothing_to_mend(x):
    with tarry.explain() as report:
        for rows in range(20, 26):
            kept = x[:rows].clone().atan()
            tarry.sync()
    assert not report.findings and "once because it was padded" in report and kept.shape == (25, 3)


def test_a_sound_loop_has_nothing_to_mend(x):
    net = torch.nn.Linear(3, 1).to("tarry")
    optimizer = torch.optim.Adam(net.parameters())
    with tarry.explain() as report:
        for _ in range(8):
            optimizer.zero_grad()
            loss = net(x).sum()
            loss.backward()
            optimizer.step()
            loss.item()
    assert report.startswith("Nothing stands out") and "Cut 8 times at the end of a training step" in report


def test_a_block_covers_only_itself(x, monkeypatch):
    monkeypatch.setattr(stand_in, "translated", stand_in.translated.copy())
    stand_in.translated["torch.cuda.Stream"] += 1
    slow(x, 0)
    with tarry.explain() as outer:
        x.sin().cpu()
        stand_in.translated["torch.cuda.Event"] += 3
        with tarry.explain() as inner:
            y = x.cos()
    y.exp().cpu()
    assert "cut into 1 graph." in inner and "by a call of sync" in inner and "Translated" not in inner
    assert "cut into 2 graphs." in outer and "Nothing fell back." in outer
    assert outer.endswith("Translated from CUDA:\n  torch.cuda.Event: 3 times")
    assert "test_report::slow" in tarry.explain() and "torch.cuda.Stream: " in tarry.explain()
    with pytest.raises(KeyError), tarry.explain() as failed:
        x.tan().cpu()
        raise KeyError
    assert "cut into 1 graph." in failed


def test_a_read_in_a_library_has_both_lines():
    from torchvision.ops import remove_small_boxes

    boxes = torch.rand(5, 4).to("tarry")
    with tarry.explain() as report:
        for _ in range(5):
            remove_small_boxes(boxes, 0.1)
    (finding,) = report.findings
    own, library = finding.lines
    assert (own.code, library.file) == ("remove_small_boxes(boxes, 0.1)", "torchvision/ops/boxes.py")
    assert "keep" in library.code and "inside torchvision" in finding.advice


def test_a_notebooks_cell_has_its_own_name(x, monkeypatch):
    compiler = types.SimpleNamespace(format_code_name={"/kernel/81.py": ("Cell", "In[3]")}.get)
    shell = types.SimpleNamespace(compile=compiler)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    with tarry.explain() as report:
        exec(compile("slow(x + 1, 0)", "/kernel/81.py", "exec"), {"slow": slow, "x": x})
    assert "at Cell In[3], line 1" in report and "81.py" not in report


def test_it_is_text_everywhere(x, monkeypatch):
    class Page(html.parser.HTMLParser):
        tags, text = frozenset(), ""

        def handle_starttag(self, tag, _):
            self.tags |= {tag}

        def handle_data(self, data):
            self.text += data

    name, code = "<marquee>&amp;.py", "slow(x, 0)  # </code><blink>"
    monkeypatch.setitem(linecache.cache, name, (len(code), None, [code], name))
    with tarry.explain() as block:
        exec(compile(code, name, "exec"), {"slow": slow, "x": x})
    page = Page()
    page.feed(block._repr_html_())
    assert not page.tags & {"marquee", "blink"} and f"at {name}:1 {code}" in page.text
    assert isinstance(tarry.explain(), str)
    for report in (block, tarry.explain()):
        assert repr(report) == str(report) == f"{report}" == "" + report == pickle.loads(pickle.dumps(report))
