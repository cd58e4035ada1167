"""Which samples run, and on what."""

import fnmatch
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from layouts import LAYOUTS

_SIMULATOR = Path(__file__).resolve().parents[2] / ".build/bin/tests/simgpu"
_SIMULATED_GPU = {"TARRY_CUDA_LIBRARY_DIR": str(_SIMULATOR), "SIM_GPU_COUNT": "1", "GPU_NUM_DEVICES": "1"}

# The variables that each mode sets; None unsets one. The first three run on the devices that the caller chose.
MODES = {
    "default": {},
    "never": {"TARRY_OPTIMIZE": "never"},
    "always": {"TARRY_OPTIMIZE": "always"},
    "sharded": {"TARRY_SHARDING": "always", "CPU_NUM_DEVICES": "3", "GPU_NUM_DEVICES": None},
    "gpu": {**_SIMULATED_GPU, "CPU_NUM_DEVICES": None},
    "gpu-always": {**_SIMULATED_GPU, "CPU_NUM_DEVICES": None, "TARRY_OPTIMIZE": "always"},
}
DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool", "complex64")


@dataclass(frozen=True)
class Part:
    """A seeded choice from a suite. What a smaller `share` or `samples` chooses, a larger one chooses too."""

    suite: str
    modes: Sequence[str] = ("default",)
    dtypes: Sequence[str] = ("float32",)
    share: float = 1  # The fraction of the entries.
    samples: int | None = None  # The most from each entry.
    patterns: Sequence[str] = ("*",)

    def has_entry(self, seed, entry):
        named = any(fnmatch.fnmatchcase(entry, pattern) for pattern in self.patterns)
        return named and random.Random(seed).random() < self.share

    def sample_numbers(self, seed, count):
        return sorted(random.Random(f"samples of {seed}").sample(range(count), count)[: self.samples])


_CPU, _GPU = ("default", "never", "always", "sharded"), ("gpu", "gpu-always")

# Invalid calls come after valid ones, so that they meet templates which no meta kernel checks again.
PLANS = {
    "quick": [
        Part("ops", samples=1),
        Part("ops", _CPU[1:], share=0.12, samples=1),
        Part("ops", dtypes=DTYPES[1:], share=0.03, samples=1),
        Part("modules", samples=1),
        Part("modules", _CPU[1:], share=0.1, samples=1),
        *(Part(suite, share=0.1, samples=1) for suite in (*LAYOUTS, "in-place", "out")),
        Part("extremes"),
        Part("families", ("default", "always", "sharded", "gpu-always")),
        Part("edges"),
        Part("invalid"),
        Part("spoiled", dtypes=("float32", "int8"), share=0.1),
    ],
    "full": [
        Part("ops", _CPU),
        Part("ops", _GPU, samples=1),
        Part("ops", dtypes=DTYPES[1:], samples=5),
        Part("modules", _CPU),
        Part("modules", _GPU, samples=1),
        Part("modules", dtypes=DTYPES[1:4], samples=2),
        *(Part(suite, samples=3) for suite in LAYOUTS),
        *(Part(suite, samples=5) for suite in ("in-place", "out")),
        Part("extremes", dtypes=DTYPES[:-1]),
        Part("extremes", ("always", "gpu")),
        Part("families", tuple(MODES)),
        Part("families", ("always", "gpu-always"), DTYPES[1:4]),
        Part("edges", tuple(MODES)),
        Part("invalid"),
        Part("spoiled", dtypes=("float32", "float16", "int8")),
    ],
}
