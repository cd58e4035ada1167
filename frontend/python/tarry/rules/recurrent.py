"""Recurrent cells: their gates, and the blocks of steps that frontend/torch/ops/recurrent.cc records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tarry.lowering import Value, aten, concatenate, dot, full, require, rule, where, widen
from tarry.rules.elementwise import sigmoid

Values = Sequence[Value]


class Cell(NamedTuple):
    """The arithmetic of one step, on matrices of [batch, width]. The first part of a state is the step's output."""

    gates: int
    parts: int
    """Of the state."""
    forward: Callable[[Values, Values, Values], tuple[Values, Values]]
    """From the gates' terms of the input, those of the state, and the state: the new state, and what to save."""
    backward: Callable[[Values, Values, Values], tuple[Values, Values, Sequence[Value | None]]]
    """From the new state's gradient, the state and what was saved: the gradients of the arguments of `forward`."""


def _lstm(given: Values, recalled: Values, state: Values) -> tuple[Values, Values]:
    admit, keep, candidate, emit = (a + b for a, b in zip(given, recalled, strict=True))
    admit, keep, candidate, emit = sigmoid(admit), sigmoid(keep), candidate.tanh(), sigmoid(emit)
    cell = keep * state[-1] + admit * candidate
    return [emit * cell.tanh(), cell], [admit, keep, candidate, emit, cell]


def _lstm_backward(grads: Values, state: Values, saved: Values) -> tuple[Values, Values, Sequence[Value | None]]:
    (grad_hidden, grad_cell), (admit, keep, candidate, emit, cell) = grads, saved
    squashed = cell.tanh()
    grad = grad_hidden * emit * (1 - squashed * squashed) + grad_cell
    gates = [
        grad * candidate * admit * (1 - admit),
        grad * state[-1] * keep * (1 - keep),
        grad * admit * (1 - candidate * candidate),
        grad_hidden * squashed * emit * (1 - emit),
    ]
    return gates, gates, [None, grad * keep]


def _gru(given: Values, recalled: Values, state: Values) -> tuple[Values, Values]:
    reset, keep = sigmoid(given[0] + recalled[0]), sigmoid(given[1] + recalled[1])
    candidate = (given[2] + reset * recalled[2]).tanh()
    return [candidate + keep * (state[0] - candidate)], [reset, keep, candidate, recalled[2]]


def _gru_backward(grads: Values, state: Values, saved: Values) -> tuple[Values, Values, Sequence[Value | None]]:
    (grad,), (reset, keep, candidate, recalled) = grads, saved
    grad_candidate = grad * (1 - keep) * (1 - candidate * candidate)
    gates = [grad_candidate * recalled * reset * (1 - reset), grad * (state[0] - candidate) * keep * (1 - keep)]
    return [*gates, grad_candidate], [*gates, grad_candidate * reset], [grad * keep]


def _plain_cell(activate: Callable[[Value], Value], derive: Callable[[Value, Value], Value]) -> Cell:
    """`derive` takes the gradient of the activation's result, and that result."""

    def forward(given: Values, recalled: Values, _: Values) -> tuple[Values, Values]:
        state = [activate(given[0] + recalled[0])]
        return state, state

    def backward(grads: Values, _: Values, saved: Values) -> tuple[Values, Values, Sequence[Value | None]]:
        gates = [derive(grads[0], saved[0])]
        return gates, gates, [None]

    return Cell(1, 1, forward, backward)


_CELLS = {
    "lstm": Cell(4, 2, _lstm, _lstm_backward),
    "gru": Cell(3, 1, _gru, _gru_backward),
    "tanh": _plain_cell(Value.tanh, lambda grad, y: grad * (1 - y * y)),
    "relu": _plain_cell(lambda x: x.maximum(0), lambda grad, y: where(y <= 0, 0, grad)),
}


def _columns(x: Value, count: int, width: int, first: int = 0) -> list[Value]:
    """`count` parts of `x` that lie side by side, from part number `first`."""
    return [widen(x.slice(1, number * width, width)) for number in range(first, first + count)]


def _joined(parts: Values, dtype: torch.dtype) -> Value:
    return concatenate([part.to(dtype) for part in parts], 1)


def _product(x: Value, weight: Value, bias: Values) -> Value:
    product = dot(x, weight.permute([1, 0]), wide=True)
    return product + widen(bias[0]) if bias else product


def _rows(x: Value) -> Value:
    """[steps, batch, features] as a matrix. The batch is outermost, so that it can be split over devices."""
    return x.permute([1, 0, 2]).reshape([x.count([0, 1]), x.shape[2]])


@rule(torch.ops.tarry.recurrence, meta=False)
def recurrence(kind: str, operands: Values) -> Values:
    """From the input, the state and the weights: the output, the last state, and all that the steps saved."""
    cell, (x, *rest) = _CELLS[kind], operands
    state, (of_input, of_state, *biases) = rest[: cell.parts], rest[cell.parts :]
    steps, (batch, width) = int(x.shape[0]), state[0].shape
    given = _product(_rows(x), of_input, biases[:1]).reshape([batch, steps * cell.gates * width])
    outputs, saved = [], list[Value]()
    for step in range(steps):
        recalled = _columns(_product(state[0], of_state, biases[1:]), cell.gates, width)
        terms = _columns(given, cell.gates, width, step * cell.gates)
        new_state, kept = cell.forward(terms, recalled, [widen(part) for part in state])
        saved += [*state, *kept]
        state = [part.to(x.dtype) for part in new_state]
        outputs.append(state[0].unsqueeze(0))
    return [concatenate(outputs, 0), *state, _joined(saved, x.dtype)]


@rule(torch.ops.tarry.recurrence_backward, meta=False)
def recurrence_backward(kind: str, gradients: Values, operands: Values, saved: Value) -> Values:
    """From the gradients of the output and the last state, those of the operands."""
    cell, x, (grad_output, *grads) = _CELLS[kind], operands[0], map(widen, gradients)
    of_input, of_state, *biases = operands[1 + cell.parts :]
    steps, (batch, width) = int(x.shape[0]), grads[0].shape
    per_step = int(saved.shape[1] // (steps * width))
    given, recalled, hidden = [], [], []
    for step in reversed(range(steps)):
        kept = _columns(saved, per_step, width, step * per_step)
        grads[0] = grads[0] + grad_output.slice(0, step, 1).squeeze(0)
        grad_given, grad_recalled, direct = cell.backward(grads, kept[: cell.parts], kept[cell.parts :])
        recalled.append(_joined(grad_recalled, x.dtype))
        given.append(recalled[-1] if grad_given is grad_recalled else _joined(grad_given, x.dtype))
        hidden.append(kept[0])
        through = dot(recalled[-1], of_state, wide=True)
        grads = [through if direct[0] is None else through + direct[0], *(g for g in direct[1:] if g is not None)]

    def as_rows(by_step: Values) -> Value:
        return _joined(by_step[::-1], x.dtype).reshape([batch * steps, by_step[0].shape[1]])

    all_recalled = as_rows(recalled)
    all_given = all_recalled if given[0] is recalled[0] else as_rows(given)
    results = [
        dot(all_given, of_input).reshape([batch, steps, x.shape[2]]).permute([1, 0, 2]),
        *grads,
        dot(all_given.permute([1, 0]), _rows(x)),
        dot(all_recalled.permute([1, 0]), as_rows(hidden)),
        *(widen(side).sum(0) for side in (all_given, all_recalled) if biases),
    ]
    return [result.to(x.dtype) for result in results]


def _split(gates: Value, count: int, state: Value, bias: Value | None = None) -> list[Value]:
    batch, width = state.shape
    require(gates.shape == (batch, count * width) and gates.dtype == state.dtype, "the gates do not suit the state")
    return _columns(gates if bias is None else widen(gates) + widen(bias), count, width)


def _like(model: Value, *results: Value | None) -> Sequence[Any]:
    return [None if result is None else result.to(model.dtype) for result in results]


@rule(aten._thnn_fused_lstm_cell, meta=False)
def lstm_cell(
    from_input: Value, from_hidden: Value, cell: Value, input_bias: Value | None, hidden_bias: Value | None
) -> Values:
    given, recalled = _split(from_input, 4, cell, input_bias), _split(from_hidden, 4, cell, hidden_bias)
    state, saved = _lstm(given, recalled, [widen(cell)])
    return _like(cell, *state, concatenate(saved[:4], 1))


@rule(aten._thnn_fused_lstm_cell_backward_impl, meta=False)
def lstm_cell_backward(
    grad_hidden: Value | None, grad_cell: Value | None, cell: Value, new_cell: Value, gates: Value, has_bias: bool
) -> Sequence[Value | None]:
    saved = [*_split(gates, 4, cell), widen(new_cell)]
    grads = [full((), 0, saved[0].dtype) if g is None else widen(g) for g in (grad_hidden, grad_cell)]
    parts, _, (_, grad_state) = _lstm_backward(grads, [widen(cell)], saved)
    grad_gates = concatenate(parts, 1)
    return _like(cell, grad_gates, grad_state, grad_gates.sum(0) if has_bias else None)


@rule(aten._thnn_fused_gru_cell, meta=False)
def gru_cell(
    from_input: Value, from_hidden: Value, hidden: Value, input_bias: Value | None, hidden_bias: Value | None
) -> Values:
    given, recalled = _split(from_input, 3, hidden, input_bias), _split(from_hidden, 3, hidden, hidden_bias)
    state, (*gates, last) = _gru(given, recalled, [widen(hidden)])
    return _like(hidden, *state, concatenate([*gates, widen(hidden), last], 1))


@rule(aten._thnn_fused_gru_cell_backward, meta=False)
def gru_cell_backward(grad: Value, saved: Value, has_bias: bool) -> Sequence[Value | None]:
    *gates, hidden, last = _split(saved, 5, grad)
    *parts, grad_state = _gru_backward([widen(grad)], [hidden], [*gates, last])
    sides = [concatenate(side, 1) for side in parts]
    return _like(grad, *sides, *grad_state, *(side.sum(0) if has_bias else None for side in sides))
