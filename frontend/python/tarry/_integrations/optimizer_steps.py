"""Ends a graph at each optimizer step, and rolls back the host state of the steps that a failure has undone.

The engine gives tensors on the device their earlier values back (frontend/execute/rollback.h). The rest is done here,
before the error is raised: step counts, schedulers, and the state and gradients that the failed step has created.
"""

from __future__ import annotations

import gc
import itertools
import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from tarry._core import native
from tarry._core.patching import hide_from_dynamo, on_tarry, wrap
from tarry._diagnostics import roles

_T = TypeVar("_T")

# The values of `tarry_fate`.
_SOUND, _AFTER_FAILURE, _FAILED = range(3)
# After creating a parameter's state, these change only its step count on the host, so only the count is saved.
_COMMON_OPTIMIZERS = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
# The code that calls the hooks around every optimizer's `step`.
_STEP_WRAPPER = Optimizer.profile_hook_step(lambda: None).__code__


class _Snapshot:
    """The host state of an optimizer and its schedulers. It keeps none of those objects alive."""

    def __init__(self, optimizer: Optimizer) -> None:
        tables = [table for table in optimizer.state.values() if isinstance(table, dict)]
        values: Iterable[Any] = _values_of(tables)
        if type(optimizer) in _COMMON_OPTIMIZERS:
            values = [table["step"] for table in tables if "step" in table]
            tables = [table for table in tables if not table]
        self._state = [(table, table.copy()) for table in (optimizer.state, *tables)]
        self._groups = [(group, group.copy()) for group in optimizer.param_groups]
        self._tensors = [
            value
            for value in itertools.chain(values, _values_of(optimizer.param_groups))
            if type(value) is Tensor and value.is_cpu and value.numel() == 1
        ]
        self._numbers = list(map(Tensor.tolist, self._tensors))
        self._schedulers = [
            (reference, _scheduler_state(scheduler))
            for reference in _history_of(optimizer).schedulers
            if (scheduler := reference())
        ]

    def release_state(self) -> None:
        """Drops the saved state if the step changed it only in place, so that the program can free or replace it."""
        now, earlier = (list(_values_of(tables)) for tables in zip(*self._state, strict=True))
        if len(now) == len(earlier) and all(map(operator.is_, now, earlier)):
            self._state = []

    def restore(self) -> None:
        for tensor, value in zip(self._tensors, self._numbers, strict=True):
            tensor.data.copy_(torch.tensor(value, dtype=tensor.dtype, device="cpu"))
        for table, earlier in self._state + self._groups:
            table.clear()
            table.update(earlier)
        for reference, progress in self._schedulers:
            if scheduler := reference():
                vars(scheduler).update(progress)


def _values_of(tables: Iterable[dict[Any, Any]]) -> Iterator[Any]:
    return itertools.chain.from_iterable(map(dict.values, tables))


def _scheduler_state(scheduler: lr_scheduler.LRScheduler) -> dict[str, Any]:
    return {
        name: value for name, value in vars(scheduler).items() if isinstance(value, int | float) or name == "_last_lr"
    }


class _Update:
    """One call of `step`, including the steps of other optimizers that it calls."""

    def __init__(self, optimizers: list[Optimizer]) -> None:
        self.optimizers = optimizers
        self.begin()

    def begin(self) -> None:
        self.position: int = native.core.tarry_position()
        self.snapshots = [_Snapshot(optimizer) for optimizer in self.optimizers]

    def end(self) -> None:
        self.optimizers.clear()
        for snapshot in self.snapshots:
            snapshot.release_state()

    def undo(self) -> None:
        for snapshot in reversed(self.snapshots):
            snapshot.restore()


class _History:
    """An optimizer's updates that a failure may still undo."""

    def __init__(self) -> None:
        self.schedulers: list[weakref.ref[lr_scheduler.LRScheduler]] = []
        self.running: _Update | None = None
        self.launched: list[_Update] = []
        self.known_groups = 0  # How many of its groups have had their parameters marked as weights.
        _histories.add(self)

    def __reduce__(self) -> tuple[type[_History], tuple[()]]:
        """A copy of an optimizer has made no updates."""
        return _History, ()


_histories: weakref.WeakSet[_History] = weakref.WeakSet()


def _history_of(optimizer: Optimizer) -> _History:
    return vars(optimizer).get("_tarry_history") or vars(optimizer).setdefault("_tarry_history", _History())


def _stepping_optimizer(frame: FrameType | None) -> Optimizer | None:
    """The optimizer of the outermost call of `step` at or above `frame`."""
    optimizer = None
    while frame:
        if frame.f_code is _STEP_WRAPPER:
            optimizer = frame.f_locals["self"]
        frame = frame.f_back
    return optimizer


def is_in_step() -> bool:
    return _stepping_optimizer(sys._getframe()) is not None


def _begin_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if outer := _stepping_optimizer(sys._getframe(1).f_back):
        if outer is not optimizer and (update := _history_of(outer).running):
            update.optimizers.append(optimizer)
            update.snapshots.append(_Snapshot(optimizer))
        return None
    if not any(on_tarry(p) for group in optimizer.param_groups for p in group["params"]):
        return None
    history = _history_of(optimizer)
    if history.known_groups != len(optimizer.param_groups):
        history.known_groups = len(optimizer.param_groups)
        roles.assign((p for group in optimizer.param_groups for p in group["params"]), roles.Role.WEIGHT)
    update = history.running = _Update([optimizer])
    if len(args) > 1 and callable(args[1]):
        return (optimizer, _wrap_closure(update, args[1]), *args[2:]), kwargs
    if callable(kwargs.get("closure")):
        return args, kwargs | {"closure": _wrap_closure(update, kwargs["closure"])}
    return None


def _wrap_closure(update: _Update, closure: Callable[..., _T]) -> Callable[..., _T]:
    """A closure is the step's forward and backward pass, so the update begins only once it has returned."""

    def evaluate(*args: Any, **kwargs: Any) -> _T:
        update.snapshots = []
        loss = closure(*args, **kwargs)
        update.begin()
        return loss

    return evaluate


def _end_step(optimizer: Optimizer, *_: object) -> None:
    history = vars(optimizer).get("_tarry_history")
    if not history or not history.running or _stepping_optimizer(sys._getframe(1).f_back):
        return
    update, history.running = history.running, None
    update.end()
    history.launched.append(update)
    roles.assign_since(update.position, roles.Role.OPTIMIZER_STATE)
    native.core.tarry_mark_update(update.position)
    oldest = native.core.tarry_oldest_open_update()
    history.launched = [update for update in history.launched if update.position >= oldest]


def _run_backward(original: Callable[..., _T], outputs: Any, *args: Any, **kwargs: Any) -> _T:
    """Runs backward on the caller's thread, since a failure undoes writes by thread and autograd's is shared."""
    if not any(map(on_tarry, outputs)):
        return original(outputs, *args, **kwargs)
    position = native.core.tarry_position()
    # PyTorch's context manager for this takes several times as long.
    was_multithreaded = torch._C._is_multithreading_enabled()
    torch._C._set_multithreading_enabled(False)
    try:
        gradients = original(outputs, *args, **kwargs)
    finally:
        torch._C._set_multithreading_enabled(was_multithreaded)
    roles.assign_since(position, roles.Role.GRADIENT)
    return gradients


def _track_scheduler(original: Callable[..., None], scheduler: Any, *args: Any, **kwargs: Any) -> None:
    original(scheduler, *args, **kwargs)
    history = _history_of(scheduler.optimizer)
    history.schedulers = [*(other for other in history.schedulers if other()), weakref.ref(scheduler)]


def _storage_fate(tensor: Tensor | None) -> int:
    if type(tensor) is not Tensor or not on_tarry(tensor):
        return _SOUND
    data = tensor._values() if tensor.is_sparse else tensor
    if not torch._C._has_storage(data):
        return _SOUND
    return int(native.core.tarry_storage_fate(torch.ops.tarry.storage_handle(data)))


def _subclasses(kind: type[Any]) -> Iterator[type[Any]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _subclasses(subclass)


def _discard_failed_gradients(step_was_undone: bool) -> None:
    """Drops a failed backward pass's gradients, which the next would add to, and a scaler's state about them."""
    # There is no registry of parameters and scalers, and a heap search costs nothing until a step fails.
    kinds = {Tensor, *_subclasses(torch.nn.Parameter), *_subclasses(GradScaler)}
    found = [instance for instance in gc.get_referrers(*kinds) if type(instance) in kinds]
    fates = [(leaf, _storage_fate(leaf.grad)) for leaf in found if isinstance(leaf, Tensor) and leaf.is_leaf]
    if step_was_undone or any(fate == _FAILED for _, fate in fates):
        for leaf, fate in fates:
            if fate != _SOUND:
                leaf.grad = None
    for scaler in found:
        if isinstance(scaler, Tensor) or not hasattr(scaler, "_per_optimizer_states"):
            continue
        for key, state in list(scaler._per_optimizer_states.items()):
            if any(_storage_fate(flag) == _FAILED for flag in state["found_inf_per_device"].values()):
                del scaler._per_optimizer_states[key]
        if _FAILED in (_storage_fate(scaler._scale), _storage_fate(scaler._growth_tracker)):
            scaler._scale = scaler._growth_tracker = None  # The next step creates them again.


def _recover() -> None:
    """Restores the host state that an eager program would have, had it raised at the faulty call."""
    if optimizer := _stepping_optimizer(sys._getframe()):
        history = _history_of(optimizer)
        if history.running:
            history.running.undo()
            history.running = None
        # A scaler sets these attributes on a fused optimizer, and deletes them only if `step` returns.
        if on_tarry(vars(optimizer).get("found_inf")):
            del optimizer.found_inf, optimizer.grad_scale  # type: ignore[attr-defined]
    undone = list(iter(native.core.tarry_take_undone_update, 0))
    for position in undone:
        for history in list(_histories):
            for update in history.launched:
                if update.position == position:
                    update.undo()
                    if history.running:  # Another thread began this update on state that is now undone.
                        history.running.snapshots = [*update.snapshots, *history.running.snapshots]
    _discard_failed_gradients(step_was_undone=bool(undone))


def install() -> None:
    for hook in (_begin_step, _end_step):
        hide_from_dynamo(hook)
    register_optimizer_step_pre_hook(_begin_step)
    register_optimizer_step_post_hook(_end_step)
    # The last three do not call the constructor of their base.
    for name in ("LRScheduler", "SequentialLR", "ChainedScheduler", "ReduceLROnPlateau"):
        wrap(getattr(lr_scheduler, name), "__init__", _track_scheduler)
    wrap(torch.autograd, "_engine_run_backward", _run_backward)
    native.after_failure.append(_recover)
