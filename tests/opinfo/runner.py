"""Runs samples in worker processes, so that a crash or a hang costs one sample."""

import multiprocessing
import os
import time
import warnings
from typing import NamedTuple

import suites
import torch
from judge import judge
from plans import MODES

_PATIENCE_SECONDS = 600


class Entry(NamedTuple):
    mode: str
    suite: str
    dtype: str
    name: str


class Outcome(NamedTuple):
    entry: Entry
    sample: int
    samples: int  # How many the entry has.
    verdict: str | None
    details: str
    seconds: float = 0  # Of processor time.


def _chosen(parts, mode, seed, results):
    """The samples that are not among `results`, each with its outcome if it never ends."""
    for part in parts:
        for dtype in part.dtypes if mode in part.modes else ():
            for name in suites.entries(part.suite, dtype):
                entry = Entry(mode, part.suite, dtype, name)
                key, known = f"{seed} {' '.join(entry)}", results.get(entry)
                if not part.has_entry(key, name):
                    continue
                if known and known.keys() >= set(part.sample_numbers(key, next(iter(known.values())).samples)):
                    continue
                samples = suites.samples(part.suite, dtype, name)
                for number in part.sample_numbers(key, len(samples)):
                    if number not in (known or ()):
                        yield samples[number], Outcome(entry, number, len(samples), "wrong", "the process ended")


def _work(parts, mode, seed, results, pipe):
    for name, value in MODES[mode].items():
        os.environ.pop(name, None)
        if value:
            os.environ[name] = value
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # As on CUDA, convolutions would otherwise round to TF32.
    for sample, outcome in _chosen(parts, mode, seed, results):
        pipe.send(outcome)
        start = time.process_time()
        verdict, details = judge(sample)
        outcome = outcome._replace(verdict=verdict, details=details, seconds=round(time.process_time() - start, 4))
        add(results, outcome)
        pipe.send(outcome)
    pipe.send(None)


def add(results, outcome):
    results.setdefault(outcome.entry, {})[outcome.sample] = outcome


def run(parts, mode, seed, results):
    """Adds the outcomes of a mode to `results`, by entry and sample, and yields each."""
    # This process has not imported tarry. But PyTorch's samples start CUDA's driver, which does not survive a fork.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "fork")
    while True:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(parts, mode, seed, results, sender), daemon=True)
        worker.start()
        sender.close()
        has_ended = False
        while not has_ended and (outcome := receiver.recv()):
            if not receiver.poll(_PATIENCE_SECONDS):
                worker.kill()
            try:
                outcome = receiver.recv()
            except EOFError:
                worker.join()
                outcome, has_ended = outcome._replace(details=f"{outcome.details} with status {worker.exitcode}"), True
            add(results, outcome)
            yield outcome
        if not has_ended:
            return worker.join()
