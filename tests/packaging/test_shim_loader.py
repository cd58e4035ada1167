"""How a shim is built for another PyTorch. A stand-in compiler keeps this quick; test_wheel.py has the real thing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tarry_common
import torch
from tarry._core import shim_loader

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
        return shim_loader.build_once(sources).read_text()

    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(load, range(count))) == ["whole\n"] * count
    assert links(sources) == 1
    assert capsys.readouterr().err.count(f"building the shim for PyTorch {torch.__version__}") == 1


def test_other_sources_and_another_pytorch_get_another_shim(sources, monkeypatch):
    shims = {shim_loader.build_once(sources), shim_loader.build_once(sources)}
    (sources / "frontend/torch/a.cc").write_text("// changed")
    shims.add(shim_loader.build_once(sources))
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    shims.add(shim_loader.build_once(sources))
    assert len(shims) == links(sources) == 3


def test_sources_of_one_name_in_different_folders_are_all_linked(sources):
    for folder in ("device", "ops"):
        (sources / "frontend/torch" / folder).mkdir()
        (sources / "frontend/torch" / folder / "a.cc").touch()
    shim_loader.build_once(sources)
    link = (sources.parent / "c++.log").read_text().splitlines()[-1]
    assert len({word for word in link.split() if word.endswith(".o")}) == 4


def test_a_failed_build_says_why_and_leaves_no_shim(sources, monkeypatch):
    monkeypatch.setenv("LINKER_FAILS", "yes")
    with pytest.raises(ImportError, match="ld: error: no luck"):
        shim_loader.build_once(sources)
    assert not list(tarry_common.cache().rglob("*.so"))
    monkeypatch.delenv("LINKER_FAILS")
    assert shim_loader.build_once(sources).read_text() == "whole\n"


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [("CXX", "no-such-compiler", "found no no-such-compiler"), ("TARRY_CACHE_DIR", "/dev/null/x", "TARRY_CACHE_DIR")],
)
def test_what_is_missing_is_named(sources, monkeypatch, variable, value, advice):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ImportError, match=advice):
        shim_loader.build_once(sources)


def test_an_old_pytorch_is_refused(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.setattr(tarry_common, "PACKAGE", tmp_path)
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.11 or later, but this is 2\.9\.1"):
        shim_loader.load()
