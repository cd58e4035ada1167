"""The line that shows during a long pause."""

import contextlib
import fcntl
import os
import pty
import re
import subprocess
import sys
import termios
import threading
import types

import pytest
from tarry._core import progress

PROGRAM = """
import os, torch, tqdm
from tarry._core import progress
from tarry._diagnostics import compile_progress
progress.DELAY_SECONDS = 0
compile_progress.install()
x = torch.ones(9, 9).to("tarry")
with tqdm.tqdm(total=3, bar_format="outer {n}"), tqdm.tqdm(total=3, bar_format="inner {n}", leave=False):
    (x.sin().cumsum(0) + x.exp().amax(1)).cpu()
    os.write(2, b"\\a")
(x.cos().cumprod(0) + x.log().amin(1)).cpu()
"""


def screens(output):
    """The rows of a terminal after each piece of `output`."""
    rows, row, column, saved = {}, 0, 0, None
    for piece in re.findall(r"\x1b\[?.|[\r\n\a]|[^\x1b\r\n\a]+", output):
        text = rows.get(row, "")
        if piece in ("\n", "\x1bD", "\x1b[A"):
            row += -1 if piece == "\x1b[A" else 1
        elif piece == "\r":
            column = 0
        elif piece == "\x1b7":
            saved = row, column
        elif piece == "\x1b8":
            row, column = saved
        elif piece == "\x1b[K":
            rows[row] = text[:column]
        elif piece != "\a":
            rows[row] = text[:column].ljust(column) + piece + text[column + len(piece) :]
            column += len(piece)
        yield piece, [rows[number].strip() for number in sorted(rows) if rows[number].strip()]


@pytest.fixture
def terminal(monkeypatch):
    """A pseudoterminal's file descriptor, and a function that closes it and returns what was written."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("TARRY_PROGRESS", raising=False)
    reader, writer = pty.openpty()
    termios.tcsetwinsize(writer, (24, 60))

    def read():
        os.close(writer)
        output = b""
        with contextlib.suppress(OSError):  # Linux reports the end as an error.
            while chunk := os.read(reader, 4096):
                output += chunk
        return output.decode()

    yield writer, read
    os.close(reader)


def pause_once(monkeypatch, stderr):
    """Pauses until the line has been shown, if there is one."""
    monkeypatch.setattr(progress, "_STDERR", stderr)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    asked = threading.Event()
    with progress.pause(lambda: asked.set() or "building \x1b[31m" + "long " * 50):
        if progress.new_line():
            assert asked.wait(600)


def test_a_compilation_shows_below_the_bars_and_leaves_nothing(terminal, tmp_path):
    writer, read = terminal
    variables = os.environ | {"TARRY_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], stderr=writer, env=variables) as process:
        output = read()
    assert process.returncode == 0, output
    seen = list(screens(output))
    during = next(rows for piece, rows in seen if "tarry" in piece)
    assert during[:2] == ["outer 0", "inner 0"]
    assert re.fullmatch(r"tarry \[\d+:\d\d\] compiling \d+ operations at <string>:9", during[2])
    assert next(rows for piece, rows in seen if piece == "\a") == ["outer 0", "inner 0"]
    assert "<string>:11" in output and seen[-1][1] == ["outer 0"]


def test_a_pause_keeps_an_unfinished_line_and_fits_the_terminal(terminal, monkeypatch):
    writer, read = terminal
    os.write(writer, b"Importing... ")
    pause_once(monkeypatch, writer)
    os.write(writer, b"done")
    seen = list(screens(read()))
    (line,) = {piece.partition("] ")[2] for piece, _ in seen if "tarry" in piece}
    assert line.startswith("building ?[31mlong") and len(line) < 60
    assert seen[-1][1] == ["Importing... done"]


def test_only_one_process_shows_it(terminal, monkeypatch):
    writer, read = terminal
    holds = "import fcntl; fcntl.lockf(2, fcntl.LOCK_EX); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": writer}
    pause_once(monkeypatch, writer)  # It gives the lock back.
    with subprocess.Popen([sys.executable, "-S", "-c", holds], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(OSError):
            fcntl.lockf(writer, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.write(writer, b"\a")
        pause_once(monkeypatch, writer)
        other.communicate(b"\n")
    before, _, after = read().partition("\a")
    assert "tarry" in before and not after


@pytest.mark.parametrize("variable", [("TERM", "dumb"), ("TARRY_PROGRESS", "0")], ids=str)
def test_a_log_or_a_terminal_that_refuses_gets_nothing(terminal, monkeypatch, tmp_path, variable):
    writer, read = terminal
    with (tmp_path / "log").open("w") as log:
        pause_once(monkeypatch, log.fileno())
    monkeypatch.setenv(*variable)
    pause_once(monkeypatch, writer)
    assert (tmp_path / "log").read_text() == read() == ""


def test_a_notebook_gets_an_output_that_is_emptied(monkeypatch):
    shown = []

    def display(bundle, raw, display_id):
        shown.append(bundle)
        return types.SimpleNamespace(update=lambda bundle, raw: shown.append(bundle))

    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    pause_once(monkeypatch, -1)
    assert "building" in shown[0]["text/plain"] and not any(shown[-1].values())
