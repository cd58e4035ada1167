"""Patches a library's module when the program has imported it, and never imports a library itself."""

from __future__ import annotations

import collections
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Patch = Callable[[Any], None]

_patches: dict[str, list[Patch]] = collections.defaultdict(list)


def after_import(*names: str) -> Callable[[Patch], Patch]:
    """Decorates a function that is called with each named module as soon as that module has been executed.

    If the function raises, the patch no longer fits its library. That gives a warning, and the program goes on.
    """

    def register(patch: Patch) -> Patch:
        for name in names:
            _patches[name].append(patch)
            if (module := sys.modules.get(name)) is None:
                continue
            if getattr(spec := getattr(module, "__spec__", None), "_initializing", False):
                spec.__class__ = _SpecOfRunningModule
            else:
                _apply(name, [patch])
        return patch

    return register


def _apply(name: str, patches: Sequence[Patch]) -> None:
    if (module := sys.modules.get(name)) is None:  # Its import failed.
        return
    for patch in patches:
        try:
            patch(module)
        except Exception as error:
            library = name.partition(".")[0]
            version = getattr(sys.modules.get(library), "__version__", None) or _installed_version(library)
            warnings.warn(
                f"tarry's patch of {name} does not fit {library} {version} ({type(error).__name__}: {error}). "
                "That part of the library may fail on tarry, or run on another device.",
                RuntimeWarning,
                stacklevel=1,
            )


def _installed_version(library: str) -> str:
    from importlib import metadata

    return next((found.version for found in metadata.distributions(name=library)), "of unknown version")


class _SpecOfRunningModule(ModuleSpec):
    """Sees the end of an import that began before tarry was loaded, as when that module's `import torch` loads it."""

    def __setattr__(self, attribute: str, value: Any) -> None:
        super().__setattr__(attribute, value)
        if attribute == "_initializing" and not value:
            self.__class__ = ModuleSpec  # type: ignore[assignment]
            _apply(self.name, _patches[self.name])


class _Loader:
    """Stands before a module's own loader, of whatever kind, until the module is executed."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, attribute: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), attribute)

    def exec_module(self, module: Any) -> None:
        spec = module.__spec__
        module.__loader__ = spec.loader = self._loader
        self._loader.exec_module(module)
        _apply(spec.name, _patches[spec.name])


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _patches:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


sys.meta_path.insert(0, _Finder())
