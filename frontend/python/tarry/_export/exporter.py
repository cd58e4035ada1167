"""Records a function without running it, and has the recording compiled.

The function is called three times. A rehearsal finds what it touches and the state that its optimizers create. Then all
is put back, and two calls in a row are recorded: the first becomes the file, and the second must do the same.
"""

from __future__ import annotations

import contextlib
import inspect
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _pytree

from tarry import _fallbacks
from tarry._adaptations import on_tarry
from tarry._export import ambience, host_state, native, optimizers, structure
from tarry._export.assignments import Assignments
from tarry._export.naming import name_tensors
from tarry._export.reach import Reach
from tarry._export.twins import OnDevice, Twins
from tarry.lowering import schema


def _positional_names(fn: Callable[..., Any], count: int) -> list[str]:
    """At least `count` of them."""
    names: list[str] = []
    with contextlib.suppress(ValueError):  # A builtin has no signature.
        parameters = inspect.signature(fn.forward if isinstance(fn, nn.Module) else fn).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names + [f"input.{i}" for i in range(len(names), count)]


def _require_plain(tensors: native.Named) -> None:
    for name, tensor in tensors.items():
        if not native.is_plain(tensor):
            raise TypeError(f"cannot export '{name}': a file holds no {tensor.layout} tensors of {tensor.dtype}")


class _Exporter:
    def __init__(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._fn, self._args, self._kwargs = fn, args, kwargs
        self._examples: dict[str, Tensor] = {}
        self._positional = _positional_names(fn, len(args))
        arguments = self._name_arguments(args, kwargs)
        self._argument_trees = {name: structure.describe(v, name, self._examples) for name, v in arguments.items()}
        _require_plain(self._examples)
        self._twins = Twins(self._examples.values())
        self._roots: list[tuple[str, Any]] = [("", fn)]
        self._users = self._reach()  # As the user left it.

    def restore(self) -> None:
        self._users.restore()
        self._twins.restore()

    def _name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """In the order of the function's signature."""
        given = dict(zip(self._positional, args, strict=False)) | dict(kwargs)
        return {name: given[name] for name in self._positional if name in given} | given

    def _reach(self) -> Reach:
        reach = Reach(self._fn)
        for root in self._roots:
            reach.add(*root)
        return reach

    def _bring_to_device(self) -> None:
        """Any other tensor is brought when it is first used, since it may be a data set that never is."""
        for _, tensor in self._users.tensors:
            self._twins.keep(tensor)
            if tensor.requires_grad and tensor.is_leaf:
                self._twins.move(tensor)
        for _, module in self._users.modules:
            for tensor in filter(native.is_plain, [*module.parameters(recurse=False), *module.buffers(recurse=False)]):
                self._twins.move(tensor)
        for _, optimizer in self._users.optimizers:
            optimizers.keep_on_device(optimizer, self._twins)

    @contextlib.contextmanager
    def _call(self, reach: Reach) -> Iterator[Any]:
        """Gives what the function returns, while the capture is still under way."""

        def stand_in(example: Tensor) -> Tensor:
            return torch.empty_like(example, device="tarry", requires_grad=example.requires_grad)

        args, kwargs = _pytree.tree_map_only(Tensor, stand_in, (tuple(self._args), dict(self._kwargs)))
        inputs: dict[str, Tensor] = {}
        for name, value in self._name_arguments(args, kwargs).items():
            structure.describe(value, name, inputs)
        for name, tensor in inputs.items():
            if tensor is self._examples[name]:
                raise TypeError(f"cannot export '{name}': pass it in a tuple, a list or a dictionary")
        state = {name: t for name, t in name_tensors(reach).items() if on_tarry(t) and native.is_plain(t)}
        with native.capturing(inputs, state):
            with ambience.recording(not self._twins.uses_device), OnDevice(self._twins):
                result = self._fn(*args, **kwargs)
            yield result

    def _discover(self, name: str, found: nn.Module | Optimizer) -> None:
        """For an object that the function came by in a way that `Reach` does not follow."""
        known = len(self._users.optimizers)
        self._roots.append((name, found))
        self._users.add(name, found)
        self._bring_to_device()
        for _, optimizer in self._users.optimizers[known:]:
            optimizers.watch(optimizer)

    def _before_forward(self, module: nn.Module, _: Any) -> None:
        with torch._C.DisableTorchFunction():
            if module not in self._users and [*module.parameters(), *module.buffers()]:
                self._discover(type(module).__name__, module)

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        with torch._C.DisableTorchFunction():
            if optimizer not in self._users:
                self._discover(type(optimizer).__name__, optimizer)
            optimizers.start_momentum(optimizer)

    def _rewind(self, assignments: Assignments) -> None:
        self._users.restore()
        self._twins.rewind()
        self._bring_to_device()
        assignments.separate()

    def rehearse(self) -> None:
        """Leaves all as the first call would find it, if the state that this creates had been there before."""
        assignments, known = Assignments(self._users, []), -1
        self._bring_to_device()
        # A slot that is given the very tensor it had shows only once the others have been separated.
        while len(assignments) > known:
            known = len(assignments)
            for _, optimizer in self._users.optimizers:
                optimizers.watch(optimizer)
            with (
                nn.modules.module.register_module_forward_pre_hook(self._before_forward),
                register_optimizer_step_pre_hook(self._before_step),
                self._call(self._users),
            ):
                created = [(optimizer, optimizers.created_state(optimizer)) for _, optimizer in self._users.optimizers]
            with_grads = [leaf for leaf in self._twins.leaves() if leaf.grad is not None]
            assignments = Assignments(self._users, self._twins.starts())
            self._rewind(assignments)

        for leaf in with_grads:
            if leaf.grad is None:
                leaf.grad = torch.zeros_like(leaf)
        for optimizer, states in created:
            for parameter, state in states.items():
                optimizer.state[parameter].update(_pytree.tree_map_only(Tensor, lambda t: t.to("tarry"), state))

    def write(self, destination: native.Destination, stack: contextlib.ExitStack) -> None:
        self._twins.settle()
        reach = self._reach()
        starts = [(tensor, tensor.data) for _, tensor in reach.tensors]

        def record() -> tuple[Any, structure.Tree]:
            outputs: dict[str, Tensor] = {}
            with self._call(reach) as result:
                tree = structure.describe(result, "output", outputs)
                _require_plain(outputs)
                for tensor in outputs.values():
                    self._twins.move(tensor)
                outputs = {name: tensor.detach().clone() for name, tensor in outputs.items()}
                Assignments(reach, starts).make_in_place()
                return native.finish(outputs, stack), tree

        fallbacks = _fallbacks.sites()
        first, tree = record()
        slots = reach.slots()
        second, second_tree = record()
        host_state.refuse_changes(reach, slots, record)
        for op, _, line in _fallbacks.sites() - fallbacks:
            if torch.Tag.nondeterministic_seeded in schema.find_op(op).tags:
                raise native.refusal(line, f"{op} needs PyTorch to draw its random numbers")
        if repr(tree) != repr(second_tree):
            raise native.refusal("", "a second call returns other numbers or strings; return them in tensors")
        destination.write(first, second, json.dumps([self._positional, self._argument_trees, tree]))
        if any("initial_lr" in group for _, optimizer in reach.optimizers for group in optimizer.param_groups):
            message = "the optimizer's scheduler is not exported: set the loaded model's state 'optimizer.lr' instead"
            warnings.warn(message, stacklevel=3)


def export(
    fn: Callable[..., Any],
    args: Any,
    path: native.FilePath,
    target: str | None = None,
    devices: int = 1,
    *,
    kwargs: Mapping[str, Any] | None = None,
) -> None:
    """Compiles a module or function, for arguments of the shapes and dtypes of `args` and `kwargs`, into a file.

    `target` is such as "x86-64-v3" or "cuda:sm_90"; by default, this machine. The tensors that `fn` reads become the
    file's weights, and those that it updates carry over from call to call. Here they are left as they were.
    """
    destination = native.Destination(path, target, devices)
    exporter = _Exporter(fn, args if isinstance(args, tuple | list) else (args,), kwargs or {})
    with contextlib.ExitStack() as stack:
        stack.callback(exporter.restore)
        exporter.rehearse()
        exporter.write(destination, stack)
