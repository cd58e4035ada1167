"""Compares the device with the CPU, prints a table, and fails unless exceptions.py describes what happened.

With no argument, it runs the full plan.
"""

import argparse
import json
import os
import sys
from pathlib import Path

# Only the workers load tarry, and it does not stand in for CUDA: PyTorch would add samples that name that device.
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"

import report
import runner
from plans import DTYPES, MODES, PLANS, Part
from suites import SUITES


def _parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*", default=["*"], help="names of entries, with * for any characters")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["ops", "modules"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["default"])
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=["float32"])
    parser.add_argument("--share", type=float, default=1, help="run this fraction of the entries")
    parser.add_argument("--samples", type=int, help="run at most this many samples of each entry")
    parser.add_argument("--plan", choices=PLANS, help="run what plans.py lists, in place of all the above")
    parser.add_argument("--seed", type=int, default=0, help="what the entries and samples are chosen by")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="record samples; skip those that passed")
    return parser.parse_args()


def _passed_before(log):
    logged, results = {}, {}
    for entry, *fields in map(json.loads, log.read_text().splitlines() if log.is_file() else ()):
        runner.add(logged, runner.Outcome(runner.Entry(*entry), *fields))
    for outcomes in logged.values():
        for outcome in outcomes.values():
            if not report.is_surprise(outcome):
                runner.add(results, outcome)
    return results


def main():
    options = _parse()
    choice = options.modes, options.dtypes, options.share, options.samples, options.entries
    plan = options.plan if sys.argv[1:] else "full"
    parts = PLANS[plan] if plan else [Part(suite, *choice) for suite in options.suites]
    results = _passed_before(options.log)
    with options.log.open("a", buffering=1) as log:
        for mode in (mode for mode in MODES if any(mode in part.modes for part in parts)):
            for outcome in runner.run(parts, mode, options.seed, results):
                print(json.dumps(outcome), file=log)
    problems = list(report.complaints(results)) if results else ["no sample was chosen"]
    print(*problems, *report.table(results), sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
