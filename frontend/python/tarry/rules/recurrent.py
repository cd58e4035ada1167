"""The gates of LSTM and GRU cells. PyTorch itself unrolls a sequence into cells and their matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tarry.lowering import Value, aten, concatenate, full, require, rule, widen
from tarry.rules.elementwise import sigmoid


def _split(gates: Value, count: int, state: Value, bias: Value | None = None) -> list[Value]:
    batch, width = state.shape
    require(gates.shape == (batch, count * width) and gates.dtype == state.dtype, "the gates do not suit the state")
    gates = widen(gates) if bias is None else widen(gates) + widen(bias)
    return [gates.slice(1, number * width, width) for number in range(count)]


def _like(model: Value, *results: Value | None) -> Sequence[Any]:
    return [None if result is None else result.to(model.dtype) for result in results]


@rule(aten._thnn_fused_lstm_cell, meta=False)
def lstm_cell(
    from_input: Value, from_hidden: Value, cell: Value, input_bias: Value | None, hidden_bias: Value | None
) -> Sequence[Value]:
    pairs = zip(_split(from_input, 4, cell, input_bias), _split(from_hidden, 4, cell, hidden_bias), strict=True)
    admit, keep, candidate, emit = (a + b for a, b in pairs)
    admit, keep, candidate, emit = sigmoid(admit), sigmoid(keep), candidate.tanh(), sigmoid(emit)
    new_cell = keep * widen(cell) + admit * candidate
    return _like(cell, emit * new_cell.tanh(), new_cell, concatenate([admit, keep, candidate, emit], 1))


@rule(aten._thnn_fused_lstm_cell_backward_impl, meta=False)
def lstm_cell_backward(
    grad_hidden: Value | None, grad_cell: Value | None, cell: Value, new_cell: Value, gates: Value, has_bias: bool
) -> Sequence[Value | None]:
    admit, keep, candidate, emit = _split(gates, 4, cell)
    grad_hidden, grad_cell = (full((), 0, emit.dtype) if g is None else widen(g) for g in (grad_hidden, grad_cell))
    squashed = widen(new_cell).tanh()
    grad = grad_hidden * emit * (1 - squashed * squashed) + grad_cell
    parts = [
        grad * candidate * admit * (1 - admit),
        grad * widen(cell) * keep * (1 - keep),
        grad * admit * (1 - candidate * candidate),
        grad_hidden * squashed * emit * (1 - emit),
    ]
    grad_gates = concatenate(parts, 1)
    return _like(cell, grad_gates, grad * keep, grad_gates.sum(0) if has_bias else None)


@rule(aten._thnn_fused_gru_cell, meta=False)
def gru_cell(
    from_input: Value, from_hidden: Value, hidden: Value, input_bias: Value | None, hidden_bias: Value | None
) -> Sequence[Value]:
    given, recalled = _split(from_input, 3, hidden, input_bias), _split(from_hidden, 3, hidden, hidden_bias)
    reset, keep = sigmoid(given[0] + recalled[0]), sigmoid(given[1] + recalled[1])
    candidate = (given[2] + reset * recalled[2]).tanh()
    saved = concatenate([reset, keep, candidate, widen(hidden), recalled[2]], 1)
    return _like(hidden, candidate + keep * (widen(hidden) - candidate), saved)


@rule(aten._thnn_fused_gru_cell_backward, meta=False)
def gru_cell_backward(grad: Value, saved: Value, has_bias: bool) -> Sequence[Value | None]:
    reset, keep, candidate, hidden, recalled = _split(saved, 5, grad)
    grad_candidate = widen(grad) * (1 - keep) * (1 - candidate * candidate)
    gates = [grad_candidate * recalled * reset * (1 - reset), widen(grad) * (hidden - candidate) * keep * (1 - keep)]
    sides = [concatenate([*gates, last], 1) for last in (grad_candidate, grad_candidate * reset)]
    return _like(grad, *sides, widen(grad) * keep, *(side.sum(0) if has_bias else None for side in sides))
