"""How `torch.device` behaves under the stand-in.

`torch.device("cuda")` stays what it is, and is translated where it is used. A tensor's device is "tarry:0", which
equals every CUDA device. Its name equals both "tarry" and "cuda", except in PyTorch's own code: that has paths for
other backends, which tarry needs it to take.
"""

from __future__ import annotations

import codecs
import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from tarry._as_cuda import static_types
from tarry._core import stand_in
from tarry._core.import_hook import after_import
from tarry._core.patching import hide_from_dynamo

TARRY = torch.device("tarry", 0)

_type_of = vars(torch.device)["type"].__get__
_text_of = torch.device.__str__
_are_equal = torch.device.__eq__
_hash_of = torch.device.__hash__

_PACKAGES_THAT_SEE_TARRY = frozenset({"functorch", "tarry", "torch"})
# Dynamo folds constants in these modules, on behalf of the program that it traces.
_DYNAMO_EVALUATORS = frozenset({"torch._dynamo.variables.builtin", "torch._dynamo.variables.constant"})


class Name(str):
    """Text such as "tarry:0" that also passes the tests which a program makes for "cuda:0", and so do its parts."""

    __slots__ = ()
    __hash__ = str.__hash__

    def _for_cuda(self) -> str:
        return str.replace(self, "tarry", "cuda")

    def _spelled_like(self, part: Any) -> str:
        return self._for_cuda() if "cuda" in str(part) else str.__str__(self)

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, other) is True or self._for_cuda() == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __contains__(self, part: Any) -> bool:
        return part in self._spelled_like(part)

    def startswith(self, *args: Any) -> bool:
        return str.startswith(self, *args) or self._for_cuda().startswith(*args)

    def __getitem__(self, positions: Any) -> str:
        """A program that takes `text[:4]` or `text[5:]` has counted the letters of "cuda"."""
        return self._for_cuda()[positions]

    def __str__(self) -> str:
        return self if caller_sees_cuda() else str.__str__(self)

    def __deepcopy__(self, memo: Any) -> Name:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickles as a plain string, by the only function that gives one and that `weights_only` loading allows."""
        return codecs.encode, (codecs.encode(self, "rot13"), "rot13")


def _as_names(result: Any) -> Any:
    if isinstance(result, list | tuple):
        return type(result)(map(_as_names, result))
    return Name(result) if isinstance(result, str) and "tarry" in result else result


def _text_method(method: str) -> Callable[..., Any]:
    def call(name: Name, *args: Any, **kwargs: Any) -> Any:
        return _as_names(getattr(name._spelled_like(args[:1]), method)(*args, **kwargs))

    return call


_TEXT_METHODS = """casefold count endswith find index lower lstrip partition removeprefix removesuffix replace rfind
    rpartition rsplit rstrip split strip"""
for _method in _TEXT_METHODS.split():
    setattr(Name, _method, _text_method(_method))


class _CudaKey(Name):
    """A `Name` that finds the entry for "cuda" in a set or a dictionary."""

    __slots__ = ()

    def __hash__(self) -> int:
        return hash(self._for_cuda())


@functools.lru_cache(maxsize=1024)
def type_for(code: CodeType) -> Name:
    """A text has only one hash, so a function gets that of the word which it spells out."""
    constants = {c for group in code.co_consts for c in (group if isinstance(group, tuple | frozenset) else [group])}
    return _CudaKey("tarry") if "cuda" in constants and "tarry" not in constants else Name("tarry")


@functools.cache
def _sees_cuda(module: str | None) -> bool:
    return str(module).partition(".")[0] not in _PACKAGES_THAT_SEE_TARRY or module in _DYNAMO_EVALUATORS


def caller_sees_cuda() -> bool:
    """Whether the caller's caller is code that should take tarry for CUDA."""
    try:
        return _sees_cuda(sys._getframe(2).f_globals.get("__name__"))
    except ValueError:  # C++ is asking, on a thread that runs no Python.
        return False


def is_tarry(device: torch.device) -> bool:
    return bool(_type_of(device) == "tarry")


def _names_cuda(device: Any) -> bool:
    """Whether an argument is a CUDA device, or the name of one."""
    if isinstance(device, str) and device.startswith("cuda"):
        device = torch.device(device)
    return isinstance(device, torch.device) and _type_of(device) == "cuda"


def translate(device: Any) -> Any:
    """tarry's device in place of a CUDA device. Any other argument is returned as it is."""
    if not _names_cuda(device) or stand_in.is_cuda_real():
        return device
    stand_in.translated[stand_in.DEVICE] += 1
    return TARRY


def _type(device: torch.device) -> str:
    name: str = _type_of(device)
    return type_for(sys._getframe(1).f_code) if name == "tarry" and caller_sees_cuda() else name


def _text(device: torch.device) -> str:
    text = _text_of(device)
    return Name(text) if text.startswith("tarry") and caller_sees_cuda() else text


def _equal(device: torch.device, other: object) -> Any:
    if (answer := _are_equal(device, other)) is not False:
        return answer
    return {_type_of(device), _type_of(other)} in ({"tarry"}, {"tarry", "cuda"})


def _unequal(device: torch.device, other: object) -> Any:
    answer = _equal(device, other)
    return answer if answer is NotImplemented else not answer


def _hash(device: torch.device) -> int:
    return _hash_of(TARRY if _type_of(device) in ("tarry", "cuda") else device)


def _new_generator(original: Callable[..., Any], cls: type, device: Any = "cpu") -> Any:
    return original(cls, translate(device))


def _represent_in_yaml(module: Any) -> None:
    for representer in (module.SafeRepresenter, module.Representer):
        representer.add_multi_representer(Name, lambda dumper, name: dumper.represent_str(str.__str__(name)))


def install() -> None:
    after_import("yaml.representer")(_represent_in_yaml)
    torch.ops.tarry.allow_any_index()
    torch.ops.tarry.stand_in_for_cuda()
    for function in (_type, _text, _equal, _unequal, _hash):
        hide_from_dynamo(function)
    members = {"type": property(_type), "__str__": _text, "__eq__": _equal, "__ne__": _unequal, "__hash__": _hash}
    for name, member in members.items():
        static_types.set_attribute(torch.device, name, member)
    static_types.wrap_constructor(torch.Generator, _new_generator)
