"""A library is patched however it is imported, and a patch that does not fit says so."""

import functools
import importlib
import importlib.util
import itertools
import sys
import types
import zipfile

import pytest
from tarry._core.import_hook import after_import
from tarry._core.patching import adapt

SOURCE = "__version__ = '1.2'\ndef device(index, *, check=True): return 'cpu'\n"
_numbers = itertools.count()


@pytest.fixture
def name(tmp_path, monkeypatch):
    name = f"library_{next(_numbers)}"
    (tmp_path / f"{name}.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield name
    sys.modules.pop(name, None)


def choose_tarry(module):
    adapt(module, "device", lambda original, index, **_: f"tarry, not {original(index)}")


def test_a_later_import(name):
    after_import(name)(choose_tarry)
    assert name not in sys.modules
    module = importlib.import_module(name)
    assert module.device(0) == "tarry, not cpu"
    assert type(module.__loader__) is importlib.machinery.SourceFileLoader


def test_an_earlier_import_and_its_copies(name, monkeypatch):
    program = types.ModuleType("program")
    program.device = importlib.import_module(name).device
    monkeypatch.setitem(sys.modules, "program", program)
    after_import(name)(choose_tarry)
    assert program.device(0) == "tarry, not cpu"


def test_an_import_that_itself_loads_tarry(name, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "loader", types.SimpleNamespace(load=lambda: after_import(name)(choose_tarry)))
    (tmp_path / f"{name}.py").write_text(f"import loader\nloader.load()\n{SOURCE}")
    assert importlib.import_module(name).device(0) == "tarry, not cpu"


def test_a_zipped_library(name, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "libraries.zip", "w") as archive:
        archive.writestr(f"{name}.py", SOURCE)
    monkeypatch.syspath_prepend(tmp_path / "libraries.zip")
    after_import(name)(choose_tarry)
    module = importlib.import_module(name)
    assert "libraries.zip" in module.__file__ and module.device(0) == "tarry, not cpu"


def test_a_lazily_loaded_library(name):
    after_import(name)(choose_tarry)
    spec = importlib.util.find_spec(name)
    spec.loader = importlib.util.LazyLoader(spec.loader)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert module.device(0) == "tarry, not cpu"


@pytest.mark.parametrize(
    ("function", "wrapper", "reason"),
    [
        ("gone", lambda _: None, "AttributeError: gone"),
        ("device", lambda _, ordinal, **__: None, r"now takes \(index, check\)"),
        ("device", lambda _, index: None, r"now takes \(index, check\)"),
    ],
)
def test_a_patch_that_does_not_fit(name, function, wrapper, reason):
    after_import(name)(lambda module: adapt(module, function, wrapper))
    with pytest.warns(RuntimeWarning, match=f"does not fit {name} 1.2 .*{reason}") as warnings:
        assert importlib.import_module(name).device(0) == "cpu"
    assert len(warnings) == 1


def test_each_kind_of_member_stays_what_it_is():
    class Library:
        plain = property(lambda self: 1)
        cached = functools.cached_property(lambda self: 1)
        static = staticmethod(lambda: 1)
        of_class = classmethod(lambda cls: 1)

    for member in ("plain", "cached", "static", "of_class"):
        adapt(Library, member, lambda original, *args: original(*args) + 1)
    library = Library()
    assert [library.plain, library.cached, library.static(), Library.of_class()] == [2] * 4
