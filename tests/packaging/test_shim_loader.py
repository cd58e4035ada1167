"""How a shim is built for another PyTorch. A stand-in compiler keeps this quick; test_wheel.py has the real thing."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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


@pytest.fixture
def wheel(sources, monkeypatch):
    """An installed package, whose libraries are empty files."""
    package = sources.parent
    (package / "lib").mkdir()
    for name in ("libtarry.so", "libtarry_torch-2.11.0.so", "libtarry_torch-2.16.0.so"):
        (package / "lib" / name).touch()
    monkeypatch.setattr(tarry_common, "PACKAGE", package)
    return package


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


@pytest.mark.parametrize(
    ("version", "loaded"),
    [("2.11.0+cu130", "lib/libtarry_torch-2.11.0.so"), ("2.16.0", "lib/libtarry_torch-2.16.0.so"), ("2.16.1", "cache")],
)
def test_a_shim_of_the_wheel_is_taken_only_for_its_own_release(wheel, monkeypatch, version, loaded):
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(ctypes, "PyDLL", lambda path, _: Path(path))
    assert shim_loader.load().is_relative_to(wheel / loaded)


def test_a_shim_of_the_wheel_that_does_not_load_is_built_again(wheel, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.16.0")
    with pytest.raises(ImportError, match="cannot load the shim that it built"):
        shim_loader.load()
    assert links(wheel / "src") == 1


def test_an_old_pytorch_is_refused(wheel, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.11 or later, but this is 2\.9\.1"):
        shim_loader.load()
