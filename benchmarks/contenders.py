"""A workload as each contender runs it at its best, and what is measured of it. Each lives in a process of its own."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.util
import itertools
import math
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import workloads
from torch._inductor.runtime.cache_dir_utils import cache_dir
from workloads import Size

WARM_STEPS, WARM_ROUNDS = 5, 2
# On a GPU, tuning and capturing take several steps at each size.
GPU_WARM_ROUNDS = 10
SECONDS_PER_TURN = 0.3
COMPILE_MODES = {"compile": "default", "compile+graphs": "reduce-overhead"}


def add_targets(parser: argparse.ArgumentParser, noun: str = "WORKLOAD") -> None:
    parser.add_argument("targets", nargs="*", metavar=f"{noun}[=RATIO]")
    parser.add_argument("--no-write", action="store_true", help="leave docs/performance.md as it is")


def parse_targets(
    parser: argparse.ArgumentParser, targets: Iterable[str], names: Collection[str] = workloads.SET_OF
) -> dict[str, float]:
    """The least ratio that is wanted of each target, or 0."""
    wanted = {}
    for name, _, ratio in (target.partition("=") for target in targets):
        if name not in names:
            parser.error(f"there is no {name}, only {', '.join(names)}")
        try:
            wanted[name] = float(ratio or 0)
        except ValueError:
            parser.error(f"the ratio in {name}={ratio} is not a number")
    return wanted


def seconds_per_call(call: Callable[[], object], multiple: int = 1) -> float:
    """Times one turn, whose number of calls is a multiple of `multiple`."""
    calls, begin = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - begin) < SECONDS_PER_TURN or calls % multiple:
        call()
        calls += 1
    return elapsed / calls


@dataclasses.dataclass(frozen=True)
class Case:
    workload: str
    inference: bool = False
    autocast: bool = False
    gpu: bool = False

    @property
    def mode(self) -> str:
        work = "inference" if self.inference or self.workload in workloads.ONLY_INFERENCE else "training"
        return f"{work}, bfloat16" if self.autocast else work

    def build(self, device: str) -> workloads.Workload:
        return workloads.build(self.workload, device, Size.LARGE if self.gpu else Size.SMALL, self.inference)


@dataclasses.dataclass
class Start:
    results: tuple[float, float]
    """The results of the first step and of the last warm-up step, which runs the timed code on updated weights."""
    first_seconds: float
    warm_seconds: float
    cold: bool
    """Whether the contender compiled everything anew, with no hit in a cache."""

    def agrees_with(self, other: Start, case: Case) -> bool:
        coarse = case.autocast or case.workload.endswith("bfloat16")
        tolerances = (2e-2, 5e-2) if coarse else (2e-3, 2e-2) if case.gpu else (1e-4, 2e-3)
        if case.workload in workloads.models.WORKLOADS and case.mode.startswith("training"):
            tolerances = (0.25, 0.25)  # Each draws its own dropout. parity.py compares these closely, without it.
        pairs = zip(self.results, other.results, tolerances, strict=True)
        return all(math.isclose(ours, theirs, rel_tol=tolerance) for ours, theirs, tolerance in pairs)


def _bytes_held(work: workloads.Workload) -> tuple[int, int]:
    """The bytes that the model and its optimizer hold, and the bytes of a batch."""
    state = list(work.model.state_dict().values()) if work.model else []
    if work.optimizer:
        state += [value for entry in work.optimizer.state.values() for value in entry.values()]
    return sum(tensor.nbytes for tensor in state), sum(tensor.nbytes for tensor in work.batches[0])


def _compiled_libraries() -> int:
    return len(list(Path(cache_dir()).glob("*/*.so")))


def tune_for_cuda(work: workloads.Workload) -> workloads.Workload:
    """What PyTorch's guides advise for a GPU: timed cuDNN algorithms, channels-last images and pinned batches."""
    torch.backends.cudnn.benchmark = True
    convolves = work.model is not None and any(isinstance(part, torch.nn.Conv2d) for part in work.model.modules())
    if convolves:
        work.model.to(memory_format=torch.channels_last)  # type: ignore[union-attr, call-overload]

    def prepare(tensor: torch.Tensor) -> torch.Tensor:
        layout = torch.channels_last if convolves and tensor.dim() == 4 else torch.contiguous_format
        return tensor.contiguous(memory_format=layout).pin_memory()

    if work.make_stream:
        return work
    return dataclasses.replace(work, batches=[tuple(map(prepare, batch)) for batch in work.batches])


class Contender:
    work: workloads.Workload

    def steps_per_round(self) -> int:
        """Batches that differ in size are timed in whole rounds."""
        sizes = {tuple(tensor.shape for tensor in batch) for batch in self.work.batches}
        return len(self.work.batches) if len(sizes) > 1 else 1

    def step(self) -> float:
        return self.work.step().item()

    def is_cold(self) -> bool:
        return True

    def peak_bytes(self) -> int | None:
        """The most that a step's tensors and workspace take at once, with the model and its optimizer."""
        return None

    def start(self) -> Start:
        begin = time.perf_counter()
        result, first = self.step(), time.perf_counter()
        *_, last = (self.step() for _ in range(WARM_STEPS - 1))
        return Start((result, last), first - begin, time.perf_counter() - begin, self.is_cold())

    def seconds_per_step(self) -> float:
        return seconds_per_call(self.step, self.steps_per_round())


class PyTorch(Contender):
    def __init__(self, case: Case, compile_mode: str | None = None) -> None:
        workloads.keep_pages()
        torch._inductor.config.freezing = True
        self.libraries = _compiled_libraries()
        self.work = work = tune_for_cuda(case.build("cuda")) if case.gpu else case.build("cpu")
        if work.make_optimizer:
            work.optimizer = work.make_optimizer(fused=True)
        if compile_mode and work.compile_peer:
            work.compile_peer(compile_mode)
        elif compile_mode:
            work.objective = torch.compile(work.objective, mode=compile_mode)
        if case.autocast:
            work.objective = torch.autocast(work.device, torch.bfloat16)(work.objective)

    def is_cold(self) -> bool:
        counters = torch._dynamo.utils.counters
        if counters["inductor"]["fxgraph_cache_hit"] or counters["aot_autograd"]["autograd_cache_hit"]:
            return False
        # A graph that misses Inductor's graph cache may still hit its kernel cache.
        return not counters["inductor"] or self.work.device == "cuda" or _compiled_libraries() > self.libraries

    def peak_bytes(self) -> int:
        if self.work.optimizer:
            self.work.optimizer.zero_grad()
        if self.work.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
            self.step()
            return torch.cuda.max_memory_allocated()
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            self.step()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        changes = [event.nbytes() for event in events if event.name() == "[memory]"]
        return sum(_bytes_held(self.work)) + max(itertools.accumulate(changes))


class Tarry(Contender):
    def __init__(self, case: Case) -> None:
        import tarry

        self.tarry, self.case = tarry, case
        self.work = work = case.build("tarry")
        if case.autocast:
            work.objective = torch.autocast("tarry", torch.bfloat16)(work.objective)

    def peak_bytes(self) -> int:
        if self.work.optimizer:
            self.work.optimizer.zero_grad()
        self.tarry.reset_metrics()
        self.step()
        return self.tarry.metrics()["peak_bytes"]

    def least_work(self) -> Counter[str]:
        """What a step has to do at each rate of the roofline."""
        with self.tarry.profile() as profile:
            self.step()
        state, batch = _bytes_held(self.work)
        work = Counter(memory=batch + state * (2 if self.work.optimizer else 1))
        for row in profile.rows:
            precision = "float32"
            # A GPU's attention is a generated kernel, on tensor cores.
            if "bf16[" in row.shapes and (row.kind != "kernel" or "attention" in row.name):
                precision = "bfloat16"
            elif self.case.gpu and row.kind == "convolution":
                precision = "TF32"
            work[precision] += row.calls * row.operations * (row.device != "host")
        return work


class KeOps(Contender):
    def __init__(self, case: Case) -> None:
        from pykeops.torch import LazyTensor

        def objective(x: torch.Tensor, y: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
            distances = ((LazyTensor(x[:, None, :]) - LazyTensor(y[None, :, :])) ** 2).sum(-1)
            return ((-distances / 2).exp() @ b).mean()

        self.work = case.build("cuda" if case.gpu else "cpu")
        self.work.objective = objective


class Jax(Contender):
    def __init__(self, case: Case) -> None:
        os.environ.update(JAX_PLATFORMS="cuda" if case.gpu else "cpu", XLA_PYTHON_CLIENT_PREALLOCATE="false")
        from workloads import in_jax

        workloads.keep_pages()
        self.work = case.build("cpu")
        self._step = in_jax.translate(case.workload, self.work)

    def step(self) -> float:
        return self._step()


def pytorch_peers(case: Case) -> list[str]:
    if case.workload in workloads.programs.WORKLOADS:
        return ["eager"]
    return ["eager", "compile", *(["compile+graphs"] if case.gpu else [])]


def other_peers(case: Case) -> list[str]:
    """The peers other than PyTorch that are installed, and can run `case`."""
    if case.workload not in workloads.reference.WORKLOADS:
        return []
    able = {"JAX": "jax"} | ({"KeOps": "pykeops"} if case.workload == "kernel_product" else {})
    return [name for name, module in able.items() if not case.autocast and importlib.util.find_spec(module)]


_contender: Any = None  # The contender that this process runs.


def _set_up(environment: dict[str, str], cores: list[int] | None) -> None:
    os.environ.update(environment)
    if cores:
        os.sched_setaffinity(0, cores)
        torch.set_num_threads(len(cores))


def _start(name: str, case: Case) -> Start:
    global _contender
    kinds: dict[str, Callable[[Case], Contender]] = {"tarry": Tarry, "JAX": Jax, "KeOps": KeOps}
    _contender = kinds[name](case) if name in kinds else PyTorch(case, COMPILE_MODES.get(name))
    start: Start = _contender.start()
    rounds = GPU_WARM_ROUNDS if case.gpu and name != "JAX" else WARM_ROUNDS
    for _ in range(rounds * len(_contender.work.batches) - WARM_STEPS):
        _contender.step()
    return start


def _call(method: str) -> Any:
    return getattr(_contender, method)()


class Process(ProcessPoolExecutor):
    """A process that has only imported PyTorch. The variables in `empty_caches` name an empty directory."""

    def __init__(self, *empty_caches: str, cores: list[int] | None = None, **environment: str) -> None:
        # These imports start CUDA's driver, which does not survive a fork.
        context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
        context.set_forkserver_preload(["torch", "torch._dynamo", "torch._inductor.compile_fx", "torchvision"])
        self._scratch = tempfile.TemporaryDirectory(prefix="tarry-bench-")
        environment |= dict.fromkeys(empty_caches, self._scratch.name)
        super().__init__(1, context, _set_up, (environment, cores))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        self._scratch.cleanup()

    def start(self, contender: str, case: Case, patience: float | None = None) -> Start:
        """Ends the process and raises `TimeoutError` if it is not warm after `patience` seconds."""
        try:
            return self.submit(_start, contender, case).result(patience)
        except TimeoutError:
            for process in self._processes.values():
                process.kill()
            raise

    def call(self, method: str) -> Any:
        return self.submit(_call, method).result()
