"""The primitives that are not methods of `Value`. Each guards the sizes that it relies on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tarry._core.check_errors import INVALID_INDEX
from tarry.lowering.context import Unsupported, current, require
from tarry.lowering.value import Operand, Value, apply, full


@dataclass(frozen=True)
class Text:
    """An attribute in which each "%d" stands for the next of `numbers`."""

    pattern: str
    numbers: Sequence[int] = ()


def where(condition: Value, a: Operand, b: Operand) -> Value:
    return apply("select", condition, a, b)


def iota(shape: Sequence[int], strides: Sequence[int] | None = None, start: int = 0) -> Value:
    """`start + sum(strides[d] * i[d])` as int64; by default each element's row-major position."""
    if strides is None:
        strides = [1] * len(shape)
        for d in reversed(range(1, len(shape))):
            strides[d - 1] = strides[d] * shape[d]
    return Value("iota", [], shape, torch.int64, start=start, strides=list(strides))


def positions(shape: Sequence[int], dim: int, start: int = 0) -> Value:
    """`start` plus each element's position along `dim`."""
    return iota(shape, [int(d == dim % len(shape)) for d in range(len(shape))], start)


def concatenate(parts: Sequence[Value], dim: int) -> Value:
    first, dim = parts[0], parts[0].axis(dim)
    before, after = first.shape[:dim], first.shape[dim + 1 :]
    require(all(p.shape[:dim] == before and p.shape[dim + 1 :] == after for p in parts), "sizes do not match")
    if len(parts) == 1:
        return first
    return Value("concatenate", parts, (*before, sum(p.shape[dim] for p in parts), *after), first.dtype, dim=dim)


def update_slice(x: Value, update: Value, offsets: Sequence[int], strides: Sequence[int] | None = None) -> Value:
    """`x` with `update` in place of the slice that starts at `offsets`."""
    steps = list(strides or [1] * x.rank)
    return Value("update_slice", [x, update], x.shape, x.dtype, offsets=list(offsets), strides=steps, shifted_dims=[])


def call(
    routine: str,
    operands: Sequence[Value],
    results: Sequence[tuple[Sequence[int], torch.dtype]],
    *,
    batch_dims: int = 0,
    **parameters: int | Sequence[int],
) -> list[Value]:
    """The results of a library routine, for each of which `results` has the shape and the dtype.

    The call may be split along the first `batch_dims` dimensions, which all operands and results share.
    """
    if batch_dims:
        ranks = [x.rank for x in operands] + [len(shape) for shape, _ in results]
        parameters["indices"] = [d if d < batch_dims else -1 for rank in ranks for d in range(rank)]
    shape, dtype = results[0]
    first = Value("call", operands, shape, dtype, routine=routine, **parameters)
    first.further_results = [Value("result", [first], *result) for result in results[1:]]
    return [first, *first.further_results]


def checked(x: Value, valid: Value, message: str | Text) -> Value:
    """The int64 `x`, failing the execution where `valid` is false. The message's "{}" stands for that element."""
    return Value("check", [x, valid.broadcast_to(x.shape)], x.shape, torch.int64, message=message)


def checked_index(
    index: Value, size: int, *, wrap: bool = False, what: str = "index", runtime_error: bool = False
) -> Value:
    """`index` as int64, failing the execution unless it is within `size`. With `wrap`, negatives count from the end.

    The failure is an `IndexError`. With `runtime_error` it is a `RuntimeError` too, as PyTorch raises for some ops.
    """
    require(not index.dtype.is_floating_point and index.dtype != torch.bool, "an index must be an integer")
    index = index.to(torch.int64)
    valid = (index >= (-size if wrap else 0)) & (index < size)
    label = INVALID_INDEX if runtime_error else ""
    index = checked(index, valid, Text(label + what + " {} is out of range for a dimension of size %d", [size]))
    return where(index < 0, index + size, index) if wrap else index


def _split_index(x: Value, index: Sequence[Value | int], shape: Sequence[int]) -> tuple[list[Value], list[int]]:
    dims = [-1 if isinstance(i, Value) else i for i in index]
    require(all(d < 0 or size == shape[d] for size, d in zip(x.shape, dims, strict=True)), "sizes do not match")
    return [i.broadcast_to(shape) for i in index if isinstance(i, Value)], dims


def gather(x: Value, index: Sequence[Value | int], shape: Sequence[int]) -> Value:
    """Reads `x` into `shape`. For each dimension of `x`, `index` holds one of two things.

    An `int` is the dimension of `shape` that runs through it. A `Value` holds int64 positions, which broadcast to
    `shape` and are clamped into bounds.
    """
    indices, dims = _split_index(x, index, shape)
    return Value("gather", [x, *indices], shape, x.dtype, dims=dims)


def scatter(combiner: str, x: Value, index: Sequence[Value | int], update: Value) -> Value:
    """The mirror of `gather`: combines `update` into `x` with "add", "mul", "min", "max" or "replace"."""
    require(x.dtype == update.dtype, "dtypes do not match")
    indices, dims = _split_index(x, index, update.shape)
    return Value("scatter", [x, update, *indices], x.shape, x.dtype, combiner=combiner, dims=dims)


def _matmuls_allow_tf32() -> bool:
    return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"


def dot(a: Value, b: Value, wide: bool = False) -> Value:
    """The product of two matrices, or of two batches of them. With `wide`, that of a half type stays in float32."""
    require(a.dtype == b.dtype != torch.bool, "dtypes do not match")
    require(a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2], "sizes do not match")
    dtype = torch.float32 if wide and a.dtype in (torch.float16, torch.bfloat16) else a.dtype
    return Value("dot", [a, b], (*a.shape[:-1], b.shape[-1]), dtype, allow_tf32=_matmuls_allow_tf32())


def attention(kind: str, operands: Sequence[Value], causal: bool) -> Value:
    """The "output", the "logsumexp", or the gradient of the "query", "key" or "value": see ir/attention.h."""
    like = operands[1 if kind in ("key", "value") else 0]
    batch, length, heads, _ = like.shape
    shape, dtype = like.shape, like.dtype
    if kind == "logsumexp":  # With a bias, which makes the number of operands odd, it has two terms.
        shape, dtype = (batch, heads, length, *([2] if len(operands) % 2 else [])), torch.float32
    return Value("attention", operands, shape, dtype, kind=kind, causal=causal, allow_tf32=_matmuls_allow_tf32())


def random_bits(shape: Sequence[int], few: bool = False) -> Value:
    """64 random bits for each element, whatever the number of devices. Each call gives new bits.

    With `few` there are 16, and eight neighbouring elements share the work of drawing them.
    """
    context = current.get()
    if context.random is None:
        raise Unsupported("it draws random numbers, but PyTorch does not tag it as random")
    seed, stream = (full(shape, number, torch.int64) for number in context.random)
    context.draws += 1
    return apply("philox16" if few else "philox", seed, stream, iota(shape, start=(context.draws - 1) << 48))


def write(argument: Value, value: Value) -> None:
    """Makes `value` the new content of one of the rule's arguments, such as a running mean."""
    current.get().writes.append((argument, value))
