"""Rates, counters and progress lines."""

from __future__ import annotations

import importlib
import time
from collections.abc import Mapping
from typing import Any

import torch

import tarry


class RateTracker:
    """Measures samples per second."""

    def __init__(self, smooth_factor: float | None = None) -> None:
        self._smoothing = 0.4 if smooth_factor is None else smooth_factor
        self._began = self._last_time = time.perf_counter()
        self._count = self._last_count = 0.0
        self._rate: float | None = None

    def add(self, count: float) -> None:
        self._count += count

    def rate(self) -> float:
        """The rate since the last call, smoothed with the earlier rates."""
        now = time.perf_counter()
        if self._count != self._last_count:
            recent = (self._count - self._last_count) / (now - self._last_time)
            self._rate = recent if self._rate is None else self._smoothing * self._rate + (1 - self._smoothing) * recent
            self._last_time, self._last_count = now, self._count
        return self._rate or 0.0

    def global_rate(self) -> float:
        return self._count / (time.perf_counter() - self._began)


def _counters() -> dict[str, int]:
    counters = tarry.metrics()
    fallbacks = counters.pop("fallbacks")
    return counters | fallbacks


def metrics_report() -> str:
    return "".join(f"Counter: {name}\n  Value: {value}\n" for name, value in _counters().items())


def counter_names() -> list[str]:
    return list(_counters())


def counter_value(name: str) -> int | None:
    return _counters().get(name)


def get_memory_info(device: Any = None) -> dict[str, int]:
    memory = torch.accelerator
    used, peak = memory.memory_allocated(), memory.max_memory_allocated()
    return {"bytes_used": used, "peak_bytes_used": peak, "bytes_limit": memory.get_memory_info()[1]}


def _print_update(title: str, device: Any, **fields: object) -> None:
    fields = {"Device": f"{device}/{tarry.process_index()}", **fields, "Time": now()}
    line = " ".join(f"{name}={value}" for name, value in fields.items() if value is not None)
    # In one write, since all ranks share the stream.
    print(f"| {title} {line}\n", end="", flush=True)


def print_test_update(device: Any, accuracy: float | None, epoch: int | None = None, step: int | None = None) -> None:
    _print_update("Test", device, Step=step, Epoch=epoch, Accuracy=None if accuracy is None else f"{accuracy:.2f}")


def now(format: str = "%H:%M:%S") -> str:
    return time.strftime(format)


def print_training_update(
    device: Any,
    step: int,
    loss: float,
    rate: float,
    global_rate: float,
    epoch: int | None = None,
    summary_writer: Any = None,
) -> None:
    rates = {"Rate": f"{rate:.2f}", "GlobalRate": f"{global_rate:.2f}"}
    _print_update("Training", device, Epoch=epoch, Step=step, Loss=f"{loss:.5f}", **rates)
    write_to_summary(summary_writer, dict_to_write={"examples/sec": rate, "average_examples/sec": global_rate})


def get_summary_writer(logdir: str | None) -> Any:
    """Needs the package `tensorboard`."""
    return importlib.import_module("torch.utils.tensorboard").SummaryWriter(logdir) if logdir else None


def write_to_summary(
    summary_writer: Any,
    global_step: int | None = None,
    dict_to_write: Mapping[str, float] | None = None,
    write_xla_metrics: bool = False,
) -> None:
    if summary_writer is not None:
        for name, value in {**(dict_to_write or {}), **(_counters() if write_xla_metrics else {})}.items():
            summary_writer.add_scalar(name, value, global_step)


def close_summary_writer(writer: Any) -> None:
    if writer is not None:
        writer.close()
