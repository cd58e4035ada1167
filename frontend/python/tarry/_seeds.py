"""The generators of PyTorch, NumPy and `random`: alike in global mode, and each process's own in per-rank mode."""

from __future__ import annotations

import importlib
import json
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tarry import _device_module

# A Mersenne Twister keeps no seed. It has not been seeded anew if its key is among so many that follow the shared one.
_KEYS_TRIED = 2048
_KEY_WORDS = 624


class _Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    # Whether it has got to where it is from a state, by drawing alone.
    follows: Callable[[Any], bool]


def _of_torch(generator: torch.Generator) -> _Generator:
    def to_tensor(state: list[int]) -> torch.Tensor:
        return torch.tensor(state, dtype=torch.uint8, device="cpu")

    def follows(state: list[int]) -> bool:
        return torch.Generator(generator.device).set_state(to_tensor(state)).initial_seed() == generator.initial_seed()

    return _Generator(lambda: generator.get_state().tolist(), lambda s: generator.set_state(to_tensor(s)), follows)


def _key_follows(key: Sequence[int], earlier: Sequence[int]) -> bool:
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
        "device": _of_torch(_device_module.default_generator),
        "random": _Generator(
            random.getstate,
            lambda state: random.setstate((state[0], tuple(state[1]), state[2])),
            lambda state: _key_follows(random.getstate()[1], state[1]),
        ),
    }
    try:
        numpy = importlib.import_module("numpy.random")
    except ImportError:
        return generators

    def follows(state: Any) -> bool:
        now = numpy.get_state()
        return isinstance(state, list) and isinstance(now, tuple) and _key_follows(now[1].tolist(), state[1])

    generators["numpy"] = _Generator(
        numpy.get_state, lambda state: numpy.set_state(state if isinstance(state, dict) else tuple(state)), follows
    )
    return generators


def save() -> Callable[[], None]:
    """Returns what puts all the generators back as they are now."""
    saved = [(generator, generator.get()) for generator in _generators().values()]

    def restore() -> None:
        for generator, state in saved:
            generator.set(state)

    return restore


def states() -> bytes:
    """Of all the generators, as JSON."""
    every = {name: generator.get() for name, generator in _generators().items()}
    return json.dumps(every, default=lambda array: array.tolist()).encode()


def adopt(shared: bytes) -> Callable[[], None]:
    """Takes over another process's `states`. Returns what gives back each one that has not been seeded meanwhile."""
    own, taken = json.loads(states()), json.loads(shared)
    changed = {name: it for name, it in _generators().items() if name in taken and taken[name] != own[name]}
    for name, generator in changed.items():
        generator.set(taken[name])

    def give_back() -> None:
        for name, generator in changed.items():
            if generator.follows(taken[name]):
                generator.set(own[name])

    return give_back
