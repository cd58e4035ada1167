"""`tarry.plan`: what a step would need on some devices, found without running it."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import operator
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _pytree

from tarry._core import native
from tarry._diagnostics import structs
from tarry._diagnostics.roles import Role
from tarry._diagnostics.text import in_bytes
from tarry._export import torch_settings
from tarry._export.placeholders import Placeholders, StayOnDevice, placeholder_for
from tarry._export.reachable import ReachableObjects


@dataclasses.dataclass(frozen=True, repr=False)
class _Outcome:
    """As `tarry_plan` in frontend/api/export_api.h."""

    graphs: int
    limit_bytes: int
    peak_bytes: int
    weight_bytes: int
    gradient_bytes: int
    optimizer_state_bytes: int
    activation_bytes: int
    other_bytes: int
    bytes_sent_within_host: float
    bytes_sent_between_hosts: float
    seconds: float
    recompute_seconds: float
    unlimited_seconds: float
    memory: str
    notes: str
    speeds: str
    guessed_reads: str
    advice: str
    devices_needed: int


@dataclasses.dataclass(frozen=True, repr=False)
class Plan(_Outcome):
    """What `tarry.plan` has found. It prints as a report.

    Sizes and traffic are those of the busiest device, in one call. If the plan does not fit, it is the smallest one,
    and `devices_needed` is the least number of devices that would do, or 0 if none would.
    """

    target: str
    devices: int
    hosts: int

    @property
    def fits(self) -> bool:
        return self.peak_bytes <= self.limit_bytes

    def __repr__(self) -> str:
        where = f"{self.devices} device{'s' * (self.devices > 1)}" + f" on {self.hosts} hosts" * (self.hosts > 1)
        text = f"Planned, not run, for {where} ({self.target}, {in_bytes(self.limit_bytes)} each).\n"
        text += (
            f"It {'fits' if self.fits else 'does not fit'}, with a peak of {in_bytes(self.peak_bytes)} on a device:\n"
        )
        text += self.memory + self.advice
        text += "The plan:\n" if self.graphs == 1 else f"The plan of the largest of its {self.graphs} graphs:\n"
        text += textwrap.indent(self.notes, "  ")
        if self.devices > 1:
            text += f"Each device sends {in_bytes(self.bytes_sent_within_host)} within its host"
            text += f" and {in_bytes(self.bytes_sent_between_hosts)} to other hosts.\n" if self.hosts > 1 else ".\n"
        text += f"The estimated time is {_in_seconds(self.seconds)}"
        if self.unlimited_seconds < self.seconds:
            text += f", against {_in_seconds(self.unlimited_seconds)} with no limit on memory"
        text += f".\nIt assumes {self.speeds}"
        if self.guessed_reads:
            text += "Values that have no data were read as zeros at:\n" + textwrap.indent(self.guessed_reads, "  ")
        return text.rstrip("\n")


def _in_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


class _Options(ctypes.Structure):
    _fields_ = (
        ("target", ctypes.c_char_p),
        ("hosts", ctypes.c_int32),
        ("devices_per_host", ctypes.c_int32),
        ("memory", ctypes.c_char_p),
    )


_Visitor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(structs.mirror(_Outcome)))


class _Program:
    """The objects that a function reaches, with placeholders for their tensors until `restore`."""

    def __init__(self, fn: Callable[..., Any], arguments: Any) -> None:
        self.placeholders = Placeholders()
        self._objects = ReachableObjects(fn)
        self._objects.add("", fn)
        self._objects.add("arguments", arguments)

    def swap_tensors(self) -> None:
        for _, module in self._objects.modules:
            for parameter in module.parameters(recurse=False):
                self.placeholders.swap(parameter, Role.WEIGHT)
            for buffer in module.buffers(recurse=False):
                self.placeholders.swap(buffer, Role.WEIGHT if buffer.is_floating_point() else Role.NONE)
        for _, optimizer in self._objects.optimizers:
            for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
                self.placeholders.swap(parameter, Role.WEIGHT)
            for state in _pytree.tree_leaves(list(optimizer.state.values())):
                if isinstance(state, Tensor) and not (state.is_cpu and state.dim() == 0):
                    self.placeholders.swap(state, Role.OPTIMIZER_STATE)
        for _, tensor in self._objects.tensors:
            if tensor.is_meta and tensor.is_leaf:
                self.placeholders.swap(tensor)
            elif tensor.is_cpu and tensor.dim() == 0 and not tensor.requires_grad:
                self.placeholders.protect(tensor)
            elif tensor.requires_grad and tensor.is_leaf:
                self.placeholders.swap(tensor, Role.WEIGHT)

    def discover(self, found: nn.Module | Optimizer, *_: Any) -> None:
        """Adds a module or optimizer that the function got in a way that `ReachableObjects` does not follow."""
        with torch._C.DisableTorchFunction():
            if found not in self._objects:
                self._objects.add(type(found).__name__, found)
                self.swap_tensors()

    def restore(self) -> None:
        self._objects.restore()
        self.placeholders.restore()


def plan(
    fn: Callable[..., Any],
    *args: Any,
    devices: int = 1,
    hosts: int = 1,
    memory: int | str = "80GB",
    target: str = "cuda:sm_90",
    kwargs: Mapping[str, Any] | None = None,
) -> Plan:
    """Plans `fn(*args, **kwargs)`, a training step or a forward pass, for `devices` in all, with `memory` on each.

    The model and the arguments may be on "meta", the CPU or "tarry", and are left as they were. `fn` is recorded twice,
    with no data, and the second call is planned: by then its optimizer has state. `target` is as for `tarry.export`.
    """
    if not 0 < operator.index(hosts) <= operator.index(devices) < 2**31 or devices % hosts:
        raise ValueError(f"devices must be a positive multiple of hosts, but they are {devices} and {hosts}")
    if not isinstance(target, str) or not isinstance(memory, int | float | str):
        raise TypeError(f"target and memory must be such as 'cuda:sm_90' and '80GB', not {target!r} and {memory!r}")
    options = _Options(target.encode(), hosts, devices // hosts, str(memory).encode())
    arguments = args, dict(kwargs or {})
    program = _Program(fn, arguments)

    def call() -> Any:
        inputs, named_inputs = _pytree.tree_map_only(Tensor, placeholder_for, arguments)
        with torch_settings.redirecting(), StayOnDevice(program.placeholders):
            return fn(*inputs, **named_inputs)

    outcomes: list[_Outcome] = []
    native.core.tarry_plan_begin(ctypes.byref(options))
    with contextlib.ExitStack() as stack:
        stack.callback(native.core.tarry_plan_end)
        stack.callback(program.restore)
        stack.enter_context(nn.modules.module.register_module_forward_pre_hook(program.discover))
        stack.enter_context(register_optimizer_step_pre_hook(program.discover))
        torch.clear_autocast_cache()
        program.swap_tensors()
        call()
        native.core.tarry_plan_restart()
        _results = call()  # What is not alive is not computed.
        native.core.tarry_plan_visit(_Visitor(lambda _, x: outcomes.append(structs.read(_Outcome, x.contents))), None)
    return Plan(**vars(outcomes[0]), target=target, devices=devices, hosts=hosts)
