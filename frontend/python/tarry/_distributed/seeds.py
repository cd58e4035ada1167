"""The generators of PyTorch, NumPy and `random`: alike in global mode, and each process's own in per-rank mode."""

from __future__ import annotations

import importlib
import json
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

# A Mersenne Twister stores no seed. It counts as not reseeded if its key is among this many after the shared key.
_KEYS_TRIED = 2048
_KEY_WORDS = 624


class _Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    # Whether the generator reached its present state from the given one by drawing alone, with no reseeding.
    came_from: Callable[[Any], bool]


def _of_torch(generator: torch.Generator) -> _Generator:
    def to_tensor(state: list[int]) -> torch.Tensor:
        return torch.tensor(state, dtype=torch.uint8, device="cpu")

    def came_from(state: list[int]) -> bool:
        return torch.Generator(generator.device).set_state(to_tensor(state)).initial_seed() == generator.initial_seed()

    return _Generator(lambda: generator.get_state().tolist(), lambda s: generator.set_state(to_tensor(s)), came_from)


def _key_came_from(key: Sequence[int], earlier: Sequence[int]) -> bool:
    twister, wanted = random.Random(), tuple(key)[:_KEY_WORDS]
    twister.setstate((3, (*earlier[:_KEY_WORDS], _KEY_WORDS), None))
    for _ in range(_KEYS_TRIED):
        if twister.getstate()[1][:_KEY_WORDS] == wanted:
            return True
        twister.getrandbits(32 * _KEY_WORDS)
    return False


def _generators() -> dict[str, _Generator]:
    generators = {
        "host": _of_torch(torch.default_generator),
        "device": _of_torch(torch.get_device_module("tarry").default_generator),
        "random": _Generator(
            random.getstate,
            lambda state: random.setstate((state[0], tuple(state[1]), state[2])),
            lambda state: _key_came_from(random.getstate()[1], state[1]),
        ),
    }
    try:
        numpy = importlib.import_module("numpy.random")
    except ImportError:
        return generators

    def came_from(state: Any) -> bool:
        now = numpy.get_state()
        return isinstance(state, list) and isinstance(now, tuple) and _key_came_from(now[1].tolist(), state[1])

    generators["numpy"] = _Generator(
        numpy.get_state,
        lambda state: numpy.set_state(state if isinstance(state, dict) else tuple(state)),
        came_from,
    )
    return generators


def save() -> Callable[[], None]:
    """Returns a function that restores all the generators to their present states."""
    saved = [(generator, generator.get()) for generator in _generators().values()]

    def restore() -> None:
        for generator, state in saved:
            generator.set(state)

    return restore


def states() -> bytes:
    """The states of all the generators, as JSON."""
    every = {name: generator.get() for name, generator in _generators().items()}
    return json.dumps(every, default=lambda array: array.tolist()).encode()


def adopt(shared: bytes) -> Callable[[], None]:
    """Loads another process's `states`. Returns a function that restores each generator not reseeded since."""
    own, adopted = json.loads(states()), json.loads(shared)
    changed = {name: it for name, it in _generators().items() if name in adopted and adopted[name] != own[name]}
    for name, generator in changed.items():
        generator.set(adopted[name])

    def restore() -> None:
        for name, generator in changed.items():
            if generator.came_from(adopted[name]):
                generator.set(own[name])

    return restore
