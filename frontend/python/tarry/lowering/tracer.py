"""Traces one call of an op to a template, by its rule or else by PyTorch's decomposition of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tarry.lowering import decompose, meta_fixes, schema
from tarry.lowering.arguments import Arguments
from tarry.lowering.context import Context, Unsupported, current, require
from tarry.lowering.number import example, is_complex, specialize
from tarry.lowering.slot import Slot, View, leaves, map_leaves
from tarry.lowering.template import Encoding, encode, encode_fallback
from tarry.lowering.value import Value


def trace(name: str, placeholders: Sequence[Any]) -> Encoding:
    """The template for a call that frontend/torch/record/call.cc describes, or one that tells the shim to fall back."""
    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast(), torch._C._AutoDispatchBelowADInplaceOrView():
        return _attempt(schema.find_op(name), placeholders, symbolic=True)


def _attempt(op: schema.Op, placeholders: Sequence[Any], symbolic: bool) -> Encoding:
    arguments, token = Arguments(op), current.set(Context(symbolic))
    try:
        return _trace(op, arguments, placeholders)
    except Unsupported as reason:
        return encode_fallback(str(reason))
    except Exception as error:
        if arguments.foreign_device:
            raise
        if symbolic:  # Some decompositions take only plain numbers.
            return _attempt(op, placeholders, symbolic=False)
        # The call is probably invalid, and PyTorch's kernel will raise. Only this exact call is to fall back.
        for variable in arguments.variables[2:]:
            specialize(variable)
        return encode_fallback(f"tracing failed with {error!r}", looks_invalid=True)
    finally:
        current.reset(token)


def _trace(op: schema.Op, arguments: Arguments, placeholders: Sequence[Any]) -> Encoding:
    bound = arguments.bind(placeholders)
    if arguments.foreign_device:
        if not schema.find_rule(schema.functional_variant(op) or op) and not schema.find_rule(op):
            raise Unsupported("it takes a tensor on another device")
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"tarry:0 and {arguments.foreign_device}! (in {op.name()})"
        )
    broadcast = [(slot, before) for slot, before in arguments.tensors if _is_broadcast(slot.meta)]
    results = call(op, bound)
    if any(slot.value is not before for slot, before in broadcast):
        raise Unsupported("it writes to a broadcast tensor")
    return encode(op, arguments.tensors, results)


def _is_broadcast(tensor: torch.Tensor) -> bool:
    return any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def call(op: schema.Op, arguments: list[Any]) -> list[Any]:
    """Runs `op` on arguments in schema order. Each result is a `Slot`, a list of them, or None."""
    if not current.get().decomposing and (check := schema.find_precondition(op)):
        check(*map_leaves(_to_value, arguments))
    has_complex = any(map(_is_complex, leaves(arguments)))
    find_rule = schema.find_complex_rule if has_complex else schema.find_rule
    if rule := find_rule(op):
        return _call_rule(op, rule, arguments)
    functional = schema.functional_variant(op)
    if functional and (find_rule(functional) or schema.find_rule(functional) or decompose.is_decomposed(functional)):
        return _call_functional(op, functional, arguments)
    function = decompose.find(op, has_complex)
    if op.is_view or schema.has_kernel(op, "CompositeImplicitAutograd") or op._schema.is_mutable:
        return decompose.run(op, function, arguments, call)
    try:
        metas = _call_meta(op, arguments)
    except NotImplementedError:
        metas = None
    results = decompose.run(op, function, arguments, call)
    metas = metas or meta_fixes.correct(op, map_leaves(_to_meta, arguments), map_leaves(_to_meta, results))
    return _new_slots(metas, map_leaves(_to_value, results))


def _is_complex(leaf: Any) -> bool:
    dtype = leaf.meta.dtype if isinstance(leaf, Slot) else leaf
    return dtype.is_complex if isinstance(dtype, torch.dtype) else is_complex(leaf)


def _to_value(leaf: Any) -> Any:
    return leaf.value if isinstance(leaf, Slot) else leaf


def _to_meta(leaf: Any) -> Any:
    if isinstance(leaf, torch.device):
        return torch.device("meta")
    return leaf.meta if isinstance(leaf, Slot) else example(leaf)


def _call_meta(op: schema.Op, arguments: list[Any]) -> list[Any]:
    """Has PyTorch check the call, and choose the results' dtypes and strides."""
    positional, named = schema.split_arguments(op, map_leaves(_to_meta, arguments))
    if "device" in named:
        named["device"] = torch.device("meta")
    return meta_fixes.correct(op, positional, schema.as_results(op, op(*positional, **named)))


def _new_slots(metas: Any, values: Any) -> Any:
    if values is None:
        return None
    if not isinstance(values, Value):
        return [_new_slots(meta, value) for meta, value in zip(metas, values, strict=True)]
    if tuple(map(example, values.shape)) != metas.shape:
        raise AssertionError(f"the lowering gives the shape {values.shape}, and PyTorch {tuple(metas.shape)}")
    return Slot(metas, values.to(metas.dtype))


def _store(slot: Slot, value: Value) -> None:
    require(slot.value.shape == value.shape, "the result does not have the shape of the tensor written")
    slot.value = value.to(slot.meta.dtype)


def _call_rule(op: schema.Op, rule: Callable[..., Any], arguments: list[Any]) -> list[Any]:
    # The meta kernels of in-place ops check little, and there is nothing for them to choose.
    metas = _call_meta(op, arguments) if schema.uses_meta(op) and not schema.is_in_place(op) else []
    values = map_leaves(_to_value, arguments)
    if op.is_view:
        return [_views(metas[0], arguments[0], lambda base: rule(base, *values[1:]))]
    result = rule(*values)

    writes = current.get().writes
    while writes:
        old, new = writes.pop()
        _store(next(slot for slot, value in zip(leaves(arguments), leaves(values), strict=True) if value is old), new)
    if schema.is_in_place(op) and op._schema.returns:
        _store(arguments[0], result)
        return arguments[:1]
    results = schema.as_results(op, result)
    metas = metas or meta_fixes.correct(op, map_leaves(_to_meta, arguments), map_leaves(_contiguous_meta, results))
    return _new_slots(metas, results)


def _contiguous_meta(value: Value | None) -> torch.Tensor | None:
    return None if value is None else torch.empty([*map(example, value.shape)], dtype=value.dtype, device="meta")


def _views(meta: Any, base: Slot, select: Callable[[Value], Any]) -> Any:
    if isinstance(meta, torch.Tensor):
        return View(meta, base, select)
    selected: dict[int, Sequence[Value]] = {}  # Cached, or each of n parts would compute all n selections.

    def select_part(number: int, x: Value) -> Value:
        if x.serial not in selected:
            selected[x.serial] = select(x)
        return selected[x.serial][number]

    return [View(part, base, functools.partial(select_part, number)) for number, part in enumerate(meta)]


def _call_functional(op: schema.Op, functional: schema.Op, arguments: list[Any]) -> list[Any]:
    outs = [arguments[position] for position in schema.out_positions(op)]
    if not all(isinstance(out, Slot) for out in outs):
        raise Unsupported("it writes its results to a list")
    out_dtype = outs[0].meta.dtype if len(outs) == 1 else None
    results = call(functional, schema.functional_arguments(op, functional, arguments, out_dtype))
    for slot, result in zip(outs or arguments[:1], results, strict=True):
        require(torch.can_cast(result.meta.dtype, slot.meta.dtype), "the result cannot be cast to the output's dtype")
        if outs and slot.meta.dtype != result.meta.dtype and torch.Tag.pointwise not in functional.tags:
            raise Unsupported("its output has another dtype, which only some ops allow")
        if outs and slot.value.shape != result.value.shape:
            require(not isinstance(slot, View), "a view cannot be resized")
            slot.meta = meta_fixes.resized_output(functional, result.meta, slot.meta.dtype)
            slot.value = result.value.to(slot.meta.dtype)
        else:
            _store(slot, result.value)
    return (outs or arguments[:1])[: len(op._schema.returns)]
