"""The layout of the source tree: folders stay small, and the Python modules import each other in one direction."""

import ast
import graphlib
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / "frontend/python"
MAX_MODULES = 16
SOURCE_SUFFIXES = (".py", ".cc", ".h", ".cu", ".td", ".proto")
RULES = PYTHON / "tarry/rules"  # It has one module for each family of ops.


def imported_names(file, package):
    """The dotted names that a file imports anywhere, also by `import_module` with a literal."""
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                base = package[: len(package) - node.level + 1] if node.level else ()
                yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)
            case ast.Call(ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(name), *_]):
                yield name


def import_graph(directory):
    """Maps each module under `directory` to the modules there that it imports."""
    files = {
        ".".join(file.relative_to(directory).with_suffix("").parts).removesuffix(".__init__"): file
        for file in directory.rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, file in files.items():
        for name in imported_names(file, file.relative_to(directory).parent.parts):
            parts = name.split(".")
            chain = [prefix for n in range(len(parts)) if (prefix := ".".join(parts[: n + 1])) in files]
            # An import also runs the packages around its target, except those that are around the importer too.
            graph[module].update(chain[-1:], (outer for outer in chain if not f"{module}.".startswith(f"{outer}.")))
    return graph


def find_cycle(directory):
    try:
        graphlib.TopologicalSorter(import_graph(directory)).prepare()
    except graphlib.CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_the_python_package_has_no_import_cycle():
    assert find_cycle(PYTHON) is None


@pytest.mark.parametrize(
    "statement", ["import p.a", "from p import a", "from . import a", "from p import f", "import_module('p.a')"]
)
def test_a_cycle_through_a_function_is_found(tmp_path, statement):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/__init__.py").write_text("from p.a import f")
    (tmp_path / "p/a.py").write_text("from p import b")
    (tmp_path / "p/b.py").write_text("")
    assert find_cycle(tmp_path) is None
    (tmp_path / "p/b.py").write_text(f"def g(): {statement}")
    assert find_cycle(tmp_path)


def test_no_folder_has_too_many_modules():
    crowded = {}
    for folder, subfolders, names in os.walk(ROOT):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "dist"]
        modules = {Path(name.replace("_test.cc", ".cc")).stem for name in names if name.endswith(SOURCE_SUFFIXES)}
        if len(modules) > MAX_MODULES and Path(folder) != RULES:
            crowded[os.path.relpath(folder, ROOT)] = len(modules)
    assert not crowded, f"folders with more than {MAX_MODULES} modules: {crowded}"
