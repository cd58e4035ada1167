"""Runs reference workloads on tarry and on PyTorch's CPU kernels, and compares every step's result.

    python parity.py [--sharded] [--set models] [--tiny] [WORKLOAD ...]

The environment chooses the devices (CPU_NUM_DEVICES, GPU_NUM_DEVICES, TARRY_SHARDING).
Exits 1 on a differing result or first gradient, a fallback, or a compilation after the fourth step of one size;
with --sharded, also when no collective ran or the convolutional networks' work was not divided.
"""

from __future__ import annotations

import argparse
import contextlib
import sys

import tarry
import torch
import workloads
from torch.utils.flop_counter import FlopCounterMode
from workloads import Size

STEPS, WARM_STEPS = 7, 4
# Training amplifies rounding step by step, so the first step is held tightest.
FIRST_TOLERANCE, LATER_TOLERANCE = 1e-4, 5e-3


def gradients(work: workloads.Workload) -> list[torch.Tensor]:
    groups = work.optimizer.param_groups if work.optimizer else []
    return [p.grad.cpu().clone() for group in groups for p in group["params"] if p.grad is not None]


def gradients_agree(actual: list[torch.Tensor], expected: list[torch.Tensor]) -> bool:
    """Adam hides a gradient's scale, so the losses alone would miss a doubled all-reduce."""
    whole = sum(float(g.square().sum()) for g in expected) ** 0.5
    return all((a - e).norm() <= 0.05 * e.norm() + 1e-4 * whole for a, e in zip(actual, expected, strict=True))


def faults(name: str, size: Size, sharded: bool) -> list[str]:
    reference = workloads.build(name, "cpu", size)
    flops, must_divide = FlopCounterMode(display=False), sharded and name in ("cnn", "resnet18")
    with flops if must_divide else contextlib.nullcontext():
        expected = [reference.step().item()]
    expected_gradients = gradients(reference)
    expected += [reference.step().item() for _ in range(STEPS - 1)]

    tarry.reset_metrics()
    work = workloads.build(name, "tarry", size)
    actual = [work.step().item()]
    actual_gradients = gradients(work)
    actual += [work.step().item() for _ in range(WARM_STEPS - 1)]
    compiled_when_warm = tarry.metrics()["graphs_compiled"]
    actual += [work.step().item() for _ in range(STEPS - WARM_STEPS)]
    metrics = tarry.metrics()

    found = [
        f"step {step}: {got} instead of {want}"
        for step, (got, want) in enumerate(zip(actual, expected, strict=True))
        if not abs(got - want) <= (LATER_TOLERANCE if step else FIRST_TOLERANCE) * abs(want)
    ]
    if not gradients_agree(actual_gradients, expected_gradients):
        found.append("the first step's gradients differ")
    if fallbacks := list(metrics["fallbacks"]):
        found.append(f"fell back for {fallbacks}")
    one_size = len({tuple(t.shape for t in batch) for batch in work.batches}) == 1
    if one_size and metrics["graphs_compiled"] != compiled_when_warm:
        found.append("still compiling after the fourth step")
    if not metrics["kernel_launches"]:
        found.append("launched no generated kernel")
    if sharded:
        if not metrics["collectives"]:
            found.append("ran no collective")
        if must_divide:
            share = metrics["dot_flops"] / (STEPS * flops.get_total_flops())
            if not 0 < share <= 1.3 / len(tarry.devices()):
                found.append(f"one device did {share:.0%} of the arithmetic")
    return found


def main() -> int:
    torch.backends.cudnn.allow_tf32 = False
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--sharded", action="store_true", help="require that the work is split")
    parser.add_argument("--tiny", action="store_true", help="the models at sizes that suit the simulated GPU")
    workloads.add_flag(parser, default="workloads")
    args = parser.parse_intermixed_args()
    workloads.check_names(parser, args.names)
    workloads.models.DROPOUT = 0.0  # The devices draw different random numbers.
    size = Size.TINY if args.tiny else Size.SMALL
    results = {name: faults(name, size, args.sharded) for name in args.names or workloads.SETS[args.set]}
    print("; ".join(f"{name}: {', '.join(found) or 'ok'}" for name, found in results.items()))
    return int(any(results.values()))


if __name__ == "__main__":
    sys.exit(main())
