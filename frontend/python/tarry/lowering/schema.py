"""Finds an op's rule, and the functional variant of an in-place or `out=` op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import torch

from tarry._core.dtypes import SCALAR_TYPES
from tarry.lowering.context import Unsupported

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

Op: TypeAlias = "torch._ops.OpOverload[..., Any]"
Rule = TypeVar("Rule", bound=Callable[..., Any])

_rules: dict[Any, Callable[..., Any]] = {}
_complex_rules: dict[Any, Callable[..., Any]] = {}
_shared_with_complex: set[Any] = set()
_decomposed_for_complex: set[Any] = set()
_preconditions: dict[Any, Callable[..., None]] = {}
_without_meta: set[Any] = set()
_TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory", "memory_format")
# The shim implements these itself, or relies on their composite kernels. `_unsafe_view` aliases, unlike its schema.
_NATIVE = ("copy_", "index.Tensor", "_index_put_impl_", "_unsafe_view")


def if_present(*names: str) -> list[Any]:
    """Those of the named ATen ops that this release of PyTorch has."""
    return [getattr(aten, name) for name in names if hasattr(aten, name)]


def rule(*ops: Any, meta: bool = True) -> Callable[[Rule], Rule]:
    """Registers how to lower `ops`: overloads, or whole packets such as `aten.add`.

    The rule takes the op's arguments by position in schema order, defaults included, with a `Value` for each tensor.
    It returns a `Value` for each result (for an in-place op, the new `self`), which is converted to the dtype and given
    the strides that PyTorch's meta kernel chooses. In-place, `out=` and foreach variants follow from a functional rule.
    Where that kernel is missing or unlike the CPU's, `meta=False` keeps the values' own dtypes, in contiguous results.

    The rule may return complex values, but is given none unless `share_rules_with_complex` names its op.
    """
    return _registrar(_rules, ops, meta)


def complex_rule(*ops: Any, meta: bool = True) -> Callable[[Rule], Rule]:
    """Like `rule`, for the calls in which a tensor, a number or a dtype is complex."""
    return _registrar(_complex_rules, ops, meta)


def share_rules_with_complex(*ops: Any) -> None:
    """Declares that the ordinary rules of `ops` are right for complex numbers too, as those of views are."""
    _shared_with_complex.update(ops)


def decompose_complex(*ops: Any) -> None:
    """Declares that PyTorch's decompositions of `ops` are right for complex numbers, and are to be used for them."""
    _decomposed_for_complex.update(ops)


def _registrar(table: dict[Any, Callable[..., Any]], ops: Sequence[Any], meta: bool) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for op in ops:
            if op in table:
                raise ValueError(f"{op} has two rules")
            table[op] = function
            if not meta:
                _without_meta.add(op)
            _take_over_custom_op(op)
        return function

    return register


def _take_over_custom_op(op: Any) -> None:
    """Sends a custom op to its rule even if it has a kernel for all devices, which PyTorch would otherwise run."""
    packet = getattr(op, "overloadpacket", op)
    if packet._qualified_op_name.startswith(("aten::", "prims::")):
        return
    overloads = [getattr(op, name) for name in op.overloads()] if op is packet else [op]
    if names := [x.name() for x in overloads if has_kernel(x, "CompositeExplicitAutograd")]:
        torch.ops.tarry.take_over(names)


def precondition(*ops: Any) -> Callable[[Rule], Rule]:
    """Registers checks of PyTorch's CPU kernel that the lowering of `ops` lacks. They take a rule's arguments.

    They apply to the user's calls, and not to those within another op's decomposition.
    """

    def register(function: Rule) -> Rule:
        _preconditions.update(dict.fromkeys(ops, function))
        return function

    return register


def find_op(name: str) -> Op:
    """The op of a name such as "aten::add.Tensor"."""
    namespace, _, name = name.partition("::")
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def find_rule(op: Op) -> Callable[..., Any] | None:
    return _find(_rules, op)


def find_complex_rule(op: Op) -> Callable[..., Any] | None:
    is_shared = op.is_view or not _shared_with_complex.isdisjoint((op, op.overloadpacket))
    return _find(_complex_rules, op) or (find_rule(op) if is_shared else None)


def decomposes_complex(op: Op) -> bool:
    return not _decomposed_for_complex.isdisjoint((op, op.overloadpacket))


def find_precondition(op: Op) -> Callable[..., None] | None:
    return _find(_preconditions, op)


def _find(table: dict[Any, Callable[..., Any]], op: Op) -> Callable[..., Any] | None:
    return table.get(op) or (None if out_positions(op) else table.get(op.overloadpacket))


def uses_meta(op: Op) -> bool:
    return _without_meta.isdisjoint((op, op.overloadpacket))


@functools.cache
def formals(op: Op) -> list[Any]:
    return op._schema.arguments


def has_kernel(op: Op, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def out_positions(op: Op) -> list[int]:
    return [position for position, formal in enumerate(formals(op)) if formal.is_out]


def is_in_place(op: Op) -> bool:
    return bool(formals(op)) and formals(op)[0].is_write and not formals(op)[0].is_out


def _functional_name(name: str) -> str:
    if name.startswith("__"):
        return name.replace("__i", "__", 1)
    return name.removesuffix("_")


def _signature(op: Op) -> list[str]:
    return [str(formal.type) for formal in formals(op) if not formal.is_out and formal.name not in _TENSOR_OPTIONS]


@functools.cache
def functional_variant(op: Op) -> Op | None:
    """The overload that returns what `op` writes to `self` or to its `out` arguments."""
    written = len(out_positions(op)) or int(is_in_place(op))
    packet = getattr(getattr(torch.ops, op.namespace), _functional_name(op._opname), None)
    if not written or packet is None or torch.Tag.inplace_view in op.tags:
        return None
    for variant in (getattr(packet, overload) for overload in packet.overloads()):
        declared = variant._schema
        if not declared.is_mutable and len(declared.returns) == written and _signature(variant) == _signature(op):
            return variant
    return None


def split_arguments(op: Op, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Splits arguments in schema order into positional and keyword arguments."""
    pairs = list(zip(formals(op), arguments, strict=True))
    named = {formal.name: a for formal, a in pairs if formal.kwarg_only}
    return [a for formal, a in pairs if not formal.kwarg_only], named


def join_arguments(op: Op, positional: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    """The reverse of `split_arguments`, filling in defaults."""
    rest = formals(op)[len(positional) :]
    return [*positional, *(named.get(formal.name, decode(formal, formal.default_value)) for formal in rest)]


def functional_arguments(op: Op, variant: Op, arguments: Sequence[Any], out_dtype: torch.dtype | None) -> list[Any]:
    """The arguments of `op` for its functional variant, whose `dtype` defaults to that of the `out` tensor."""
    pairs = [(formal.name, a) for formal, a in zip(formals(op), arguments, strict=True) if not formal.is_out]
    options = {name: a for name, a in pairs if name in _TENSOR_OPTIONS}
    options["dtype"] = options.get("dtype") or out_dtype
    others = (a for name, a in pairs if name not in _TENSOR_OPTIONS)
    return [options.get(formal.name) if formal.name in _TENSOR_OPTIONS else next(others) for formal in formals(variant)]


def as_results(op: Op, returned: Any) -> list[Any]:
    """What a Python function returned for `op`, as a list with an entry for each result in the schema."""
    return [returned] if len(op._schema.returns) == 1 else list(returned or ())


_MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
# The members of c10's enumerations that are lowered, by number.
_ENUMERATIONS: dict[str, dict[int, Any]] = {
    "ScalarType": {number: dtype for dtype, number in SCALAR_TYPES.items()},
    "Layout": {0: torch.strided},
    "MemoryFormat": dict(enumerate(_MEMORY_FORMATS)),
}


def element_kind(formal: Any) -> str:
    """The kind of an argument's type, inside any list or optional: "SymInt", "Int", "ScalarType" and so on."""
    inner = formal.real_type
    while inner.kind() in ("OptionalType", "ListType"):
        inner = inner.getElementType()
    return inner.kind().removesuffix("Type")


def decode(formal: Any, argument: Any) -> Any:
    """Turns an integer that stands for a dtype, a layout or a memory format into that."""
    cases = _ENUMERATIONS.get(element_kind(formal))
    if cases is None or not isinstance(argument, int):
        return argument
    if argument not in cases:
        raise Unsupported(f"its {formal.name} is not lowered")
    return cases[argument]


def composites_to_take_over() -> list[str]:
    """The ops that the shim should record whole, though PyTorch could split them into others."""
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    names = set(registered("CompositeExplicitAutogradNonFunctional")) & set(registered("CPU"))  # Structured kernels.
    with_rules = {getattr(op, "overloadpacket", op).__name__ for op in _rules | _complex_rules | _preconditions}
    for name in registered("CompositeExplicitAutograd") + registered("CompositeExplicitAutogradNonFunctional"):
        if name.startswith("aten::") and _functional_name(name[len("aten::") :].partition(".")[0]) in with_rules:
            op = find_op(name)
            variant = functional_variant(op)
            # An op with a `device` may be making a tensor for another one.
            is_known = any(find_rule(x) or find_complex_rule(x) or find_precondition(x) for x in (op, variant or op))
            if is_known and all(f.name != "device" for f in formals(op)):
                names |= set() if op.is_view or torch.Tag.inplace_view in op.tags else {name}
    return sorted(names - {f"aten::{name}" for name in _NATIVE} - set(registered("PrivateUse1")))
