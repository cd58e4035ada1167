"""Times `tarry-run` on ResNet-18, from the start of the process to its exit with the logits written.

    python startup.py

One image of 224 by 224, on one CPU device, with the file in the page cache. Exits 1 if the median is over its limit.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import tarry
import torch
import torchvision

RUNS, LIMIT_MS = 15, 200


def milliseconds(directory: str) -> float:
    start = time.perf_counter()
    subprocess.run(["tarry-run", "model.tarry", "--input", "x.npy", "--output", "y.npy"], cwd=directory, check=True)
    return 1e3 * (time.perf_counter() - start)


def main() -> int:
    model, x = torchvision.models.resnet18().eval(), torch.randn(1, 3, 224, 224)
    with tempfile.TemporaryDirectory() as directory:
        tarry.export(model, (x,), f"{directory}/model.tarry", target="cpu")
        np.save(f"{directory}/x.npy", x.numpy())
        times = [milliseconds(directory) for _ in range(RUNS)]
        torch.testing.assert_close(torch.from_numpy(np.load(f"{directory}/y.npy")), model(x), rtol=1e-4, atol=1e-4)
    median = statistics.median(times)
    print(f"First result: {median:.0f} ms, the median of {min(times):.0f} to {max(times):.0f} (limit: {LIMIT_MS} ms)")
    return int(median > LIMIT_MS)


if __name__ == "__main__":
    sys.exit(main())
