"""Writes a finished trace in the form that frontend/torch/record/template.cc reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tarry._core.dtypes import DTYPES, SCALAR_TYPES
from tarry.lowering import complex_numbers, schema
from tarry.lowering.checks import after_checks
from tarry.lowering.context import Unsupported, current
from tarry.lowering.number import OPS, Number, bits, identity, is_integer
from tarry.lowering.primitives import Text
from tarry.lowering.slot import Slot, leaves, memory_order
from tarry.lowering.value import Value, needed_for

Encoding = tuple[list[int], list[str]]

_INTEGER, _INTEGERS, _TEXT, _ELEMENT = range(4)


class _Program:
    """The instructions that compute a template's numbers. Guards come first, in the order that they were met."""

    def __init__(self) -> None:
        self.instructions: list[tuple[int, int, int, int]] = []
        self.parameters: set[int] = set()
        self._positions: dict[Any, int] = {}
        for guard in current.get().guards.values():
            self.instructions.append((OPS.index("guard"), 0, self.position(guard), bits(guard.example)))

    def position(self, number: Any) -> int:
        """The index of the instruction for `number`. Iterative, since a sum over a long list is a deep expression."""
        pending = [number]
        while pending:
            last = pending[-1]
            operands = last.operands if isinstance(last, Number) and last.op != "variable" else ()
            if missing := [operand for operand in operands if identity(operand) not in self._positions]:
                pending += reversed(missing)
            elif identity(pending.pop()) not in self._positions:
                self._positions[identity(last)] = len(self.instructions)
                self.instructions.append(self._instruction(last))
        return self._positions[identity(number)]

    def _instruction(self, number: Any) -> tuple[int, int, int, int]:
        if not isinstance(number, Number):
            return OPS.index("constant"), 0, bits(number), 0
        first, last = number.operands[0], number.operands[-1]
        if number.op == "variable":
            return OPS.index("variable"), 0, first, 0
        positions = self._positions
        return OPS.index(number.op), not is_integer(first), positions[identity(first)], positions[identity(last)]

    def static(self, numbers: Sequence[Any]) -> list[int]:
        """The positions of numbers that become part of the function's definition."""
        self.parameters.update(self.position(number) for number in numbers if isinstance(number, Number))
        return [self.position(number) for number in numbers]

    def type_of(self, value: Value) -> tuple[int, list[int]]:
        """For a complex value, the dtype is that of its parts."""
        if value.dtype not in SCALAR_TYPES:
            raise Unsupported(f"{value.dtype} is not lowered")
        return DTYPES.index(value.dtype.to_real()), self.static(value.shape)

    def attribute(self, name: str, content: Any) -> tuple[str, int, str, list[int]]:
        if isinstance(content, str):
            content = Text(content)
        if isinstance(content, Text):
            return name, _TEXT, content.pattern, self.static(content.numbers)
        if isinstance(content, list | tuple):
            return name, _INTEGERS, "", self.static(content)
        return name, _ELEMENT if name == "value" else _INTEGER, "", self.static([content])


def _flatten(*fields: Any) -> Encoding:
    """Serialises fields: a tuple as its items in order, and a list as its length and then its items."""
    integers: list[int] = []
    texts: list[str] = []

    def put(field: Any) -> None:
        if isinstance(field, str):
            texts.append(field)
        elif isinstance(field, int):
            integers.append(int(field))
        else:
            if isinstance(field, list):
                integers.append(len(field))
            for child in field:
                put(child)

    put(fields)
    return integers, texts


def encode_fallback(reason: str, looks_invalid: bool = False) -> Encoding:
    return _flatten(_Program().instructions, reason, looks_invalid, [], [], [], [], [], [])


def encode(op: schema.Op, tensors: Sequence[tuple[Slot, Value]], results: Sequence[Any]) -> Encoding:
    """Encodes a template. `tensors` are the call's device tensors, with their values before the call."""
    positions = {slot: position for position, (slot, _) in enumerate(tensors)}
    # Each output's slot, and which of `tensors` it is written to.
    outputs = [(slot, position) for position, (slot, before) in enumerate(tensors) if slot.value is not before]
    numbers = {slot: number for number, (slot, _) in enumerate(outputs)}

    def output_for(slot: Any, aliases: bool) -> int:
        if slot is None:
            return -1
        if not isinstance(slot, Slot):
            raise Unsupported("it returns something other than tensors")
        if aliases and slot in numbers:
            return numbers[slot]
        outputs.append((slot, positions[slot] if aliases else -1))
        return len(outputs) - 1

    returns = zip(op._schema.returns, results, strict=True)
    returned = [[output_for(slot, formal.is_write) for slot in leaves(result)] for formal, result in returns]
    contents = [slot.value if tensor < 0 else slot.with_sign_flags(slot.value) for slot, tensor in outputs]
    values = complex_numbers.expand([after_checks(content) for content in contents])
    if current.get().checks and not values:
        raise Unsupported("it has no result to carry its checks")

    program, needed = _Program(), needed_for(values)
    inputs = [value for value in needed if value.primitive == "input"]
    scalars = [value for value in needed if value.primitive == "scalar"]
    steps = [value for value in needed if value.primitive not in ("input", "scalar")]
    numbering = {value.serial: number for number, value in enumerate([*inputs, *scalars, *steps])}

    def step(value: Value) -> Any:
        attributes = [program.attribute(*item) for item in value.attributes.items()]
        return value.primitive, program.type_of(value), [numbering[x.serial] for x in value.operands], attributes

    def output(slot: Slot, tensor: int, value: Value) -> Any:
        type_ = program.type_of(slot.value)
        return numbering[value.serial], tensor, SCALAR_TYPES[slot.value.dtype], type_, memory_order(slot.meta)

    body = (
        [(value.attributes["tensor"], program.type_of(value)) for value in inputs],
        [(DTYPES.index(value.dtype), program.position(value.attributes["number"])) for value in scalars],
        [step(value) for value in steps],
        [output(slot, tensor, value) for (slot, tensor), value in zip(outputs, values, strict=True)],
    )
    return _flatten(program.instructions, "", False, body, returned, sorted(program.parameters))
