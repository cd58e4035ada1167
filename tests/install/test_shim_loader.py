"""How a shim is built for another PyTorch. A stand-in compiler keeps this quick; test_wheel.py has the real thing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tarry import _paths, _shim_loader

COMPILER = """#!/bin/sh
echo "$*" >> "$0.log"
for output; do :; done
case "$* $LINKER_FAILS" in *-shared*" yes")
  echo half > "$output"
  echo "ld: error: no luck" >&2
  exit 1
esac
echo whole > "$output"
"""


@pytest.fixture
def sources(tmp_path, monkeypatch):
    (tmp_path / "src/frontend/torch").mkdir(parents=True)
    for name in ("pch.h", "a.cc", "b.cc"):
        (tmp_path / "src/frontend/torch" / name).write_text(f"// {name}")
    (tmp_path / "c++").write_text(COMPILER)
    monkeypatch.setenv("CXX", f"/bin/sh {tmp_path}/c++")
    monkeypatch.setenv("TARRY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "src"


def links(sources):
    return (sources.parent / "c++.log").read_text().count("-shared")


def test_of_many_that_start_at_once_one_builds(sources, capsys):
    count = 6
    start = threading.Barrier(count)

    def load(_):
        start.wait()
        return _shim_loader.build_once(sources).read_text()

    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(load, range(count))) == ["whole\n"] * count
    assert links(sources) == 1
    assert capsys.readouterr().err.count(f"building the shim for PyTorch {torch.__version__}") == 1


def test_other_sources_and_another_pytorch_get_another_shim(sources, monkeypatch):
    shims = {_shim_loader.build_once(sources), _shim_loader.build_once(sources)}
    (sources / "frontend/torch/a.cc").write_text("// changed")
    shims.add(_shim_loader.build_once(sources))
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    shims.add(_shim_loader.build_once(sources))
    assert len(shims) == links(sources) == 3


def test_a_failed_build_says_why_and_leaves_no_shim(sources, monkeypatch):
    monkeypatch.setenv("LINKER_FAILS", "yes")
    with pytest.raises(ImportError, match="ld: error: no luck"):
        _shim_loader.build_once(sources)
    assert not list(_paths.cache().rglob("*.so"))
    monkeypatch.delenv("LINKER_FAILS")
    assert _shim_loader.build_once(sources).read_text() == "whole\n"


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [("CXX", "no-such-compiler", "found no no-such-compiler"), ("TARRY_CACHE_DIR", "/dev/null/x", "TARRY_CACHE_DIR")],
)
def test_what_is_missing_is_named(sources, monkeypatch, variable, value, advice):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ImportError, match=advice):
        _shim_loader.build_once(sources)


def test_an_old_pytorch_is_refused(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/torch_version").write_text("2.11.0")
    monkeypatch.setattr(_paths, "PACKAGE", tmp_path)
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.11 or later, but this is 2\.9\.1"):
        _shim_loader.load()
