"""Whether tarry stands in for CUDA in this process, and what it has translated so far."""

from __future__ import annotations

import collections

is_on = False
"""Set once, by `tarry._as_cuda.install`."""

translated: collections.Counter[str] = collections.Counter()
"""How often the program used each of CUDA's names, such as `torch.cuda.Event`. `explain()` lists them."""
