"""Every name of PyTorch that tarry's source spells out exists in this release, even on paths that no test takes."""

import ast
import importlib
import sys
from pathlib import Path

import tarry
import torchvision  # noqa: F401  It registers its ops.

PYTHON = Path(tarry.__file__).parents[1]


def dotted(node):
    match node:
        case ast.Name(name):
            return [name]
        case ast.Attribute(owner, name, ast.Load()) if parts := dotted(owner):
            return [*parts, name]
    return None


def names_of_pytorch(source):
    """The dotted names that the source imports or reads."""
    nodes = list(ast.walk(ast.parse(source)))
    meanings = {"torch": "torch", "aten": "torch.ops.aten", "prims": "torch.ops.prims"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.partition(".")[0] == "torch":
            meanings |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            meanings |= {alias.asname or alias.name: alias.name for alias in node.names if alias.name[:6] == "torch."}
    read = (parts for parts in map(dotted, nodes) if parts and parts[0] in meanings)
    return {*meanings.values(), *(".".join([meanings[first], *rest]) for first, *rest in read)}


def exists(name):
    path, *attributes = name.split(".")
    found = importlib.import_module(path)
    for attribute in attributes:
        path += f".{attribute}"
        try:
            # A function may hide the module of the same name.
            is_attribute = hasattr(found, attribute) and path not in sys.modules
            found = getattr(found, attribute) if is_attribute else importlib.import_module(path)
        except ImportError:
            return False
    return True


def missing_names(source):
    return sorted(name for name in names_of_pytorch(source) if not exists(name))


def test_a_missing_name_is_found():
    source = "from torch.nn import functional as F, Gone\nF.relu, F.gone, aten.add.Tensor, aten.add.gone"
    assert missing_names(source) == ["torch.nn.Gone", "torch.nn.functional.gone", "torch.ops.aten.add.gone"]


def test_no_name_is_missing():
    missing = {str(file.relative_to(PYTHON)): missing_names(file.read_text()) for file in PYTHON.rglob("*.py")}
    assert {file: names for file, names in missing.items() if names} == {}
