"""Times how long single ops take to record, beside eager PyTorch on tensors too small for arithmetic to count.

    python recording.py [--no-write]

Each figure is the least of many batches, in microseconds for a call from Python. The graph is cut between batches.
The figures go into docs/performance.md.
"""

from __future__ import annotations

import argparse
import timeit

import page
import tarry
import torch

CALLS, BATCHES = 200, 100
STATEMENTS = ("x + y", "x * 0.5", "x.relu()", "x.sum(1)", "x.t()", "linear(x, y, bias)")


def microseconds(statement: str, device: str, differentiated: bool) -> float:
    x, y, bias = (torch.ones(shape, device=device, requires_grad=differentiated) for shape in [(4, 4), (4, 4), (4,)])
    names = {"x": x, "y": y, "bias": bias, "linear": torch.nn.functional.linear}
    timer = timeit.Timer(statement, setup=lambda: tarry.sync(wait=True), globals=names)
    return 1e6 * min(timer.repeat(BATCHES, CALLS)) / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--no-write", action="store_true", help="leave docs/performance.md as it is")
    writes = not parser.parse_args().no_write and page.is_writable()
    print(f"{'without / with autograd':24}{'tarry':>14}{'eager':>14}")
    for statement in STATEMENTS:
        cells = {
            title: " / ".join(
                f"{microseconds(statement, device, differentiated):.1f}" for differentiated in (False, True)
            )
            for title, device in (("tarry", "tarry"), ("Eager", "cpu"))
        }
        print(f"{statement:24}" + "".join(f"{cell:>14}" for cell in cells.values()))
        if writes:
            page.update("recording", page.machine(), {"Call": f"`{statement}`"}, cells)


if __name__ == "__main__":
    main()
