"""Times how long the survivors of a killed process take to raise, and fails if that is ever over 10 seconds.

Three processes spend nearly all their time in a large all-reduce, in global and in per-rank mode, and one is killed.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time

from tarry_common import reserve_port

LIMIT_SECONDS = 10
PROCESSES = 3


def member(mode: str) -> None:
    import tarry
    import torch
    import torch.distributed as dist

    terms = tarry.from_local(torch.ones(1, 1 << 22)) if mode == "global" else None

    def loop() -> None:
        for turn in range(sys.maxsize):
            total = torch.ones(1 << 22, device="tarry") if terms is None else terms.sum(0)
            if terms is None:
                dist.all_reduce(total)
            tarry.sync(wait=True)
            if turn == 3:
                print("running", flush=True)

    def as_rank(_: int) -> None:
        dist.init_process_group("tarry")
        loop()

    try:
        loop() if mode == "global" else tarry.launch(as_rank)
    except RuntimeError as error:
        print(time.monotonic(), error, flush=True)


def seconds_to_raise(mode: str, victim: int) -> float:
    with contextlib.ExitStack() as stack:
        common = {"TARRY_MESH": stack.enter_context(reserve_port("127.0.0.1")), "TARRY_NUM_PROCESSES": str(PROCESSES)}
        processes, outputs = [], []
        for index in range(PROCESSES):
            variables = {**os.environ, **common, "TARRY_PROCESS_INDEX": str(index), "TARRY_SHARDING": "always"}
            process = subprocess.Popen(
                [sys.executable, __file__, mode], env=variables, stdout=subprocess.PIPE, text=True
            )
            stack.callback(stack.enter_context(process).kill)
            assert process.stdout is not None
            processes.append(process)
            outputs.append(process.stdout)
        assert all(output.readline() == "running\n" for output in outputs)
        time.sleep(0.1)
        killed = time.monotonic()
        processes[victim].kill()
        reports = [output.readline().split(" ", 1) for index, output in enumerate(outputs) if index != victim]
        assert all(f"process {victim} on " in message and "killed" in message for _, message in reports), reports
        return max(float(raised) for raised, _ in reports) - killed


def main() -> int:
    slowest = 0.0
    for mode in ("global", "per-rank"):
        for victim in (0, 1):
            seconds = seconds_to_raise(mode, victim)
            slowest = max(slowest, seconds)
            print(f"{mode} mode, process {victim} killed: {seconds:.2f} s", flush=True)
    return int(slowest > LIMIT_SECONDS)


if __name__ == "__main__":
    member(sys.argv[1]) if sys.argv[1:] else sys.exit(main())
