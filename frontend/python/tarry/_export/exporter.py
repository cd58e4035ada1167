"""Records a function without running it, and has the recording compiled.

The function is called three times. A dry run finds what it touches and the state that its optimizers create. That run
is undone, and two calls in a row are recorded: the first becomes the file, and the second must do the same. For a
range of shapes, further calls are recorded at other sizes.
"""

from __future__ import annotations

import contextlib
import inspect
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _pytree

from tarry._core import fallbacks
from tarry._core.patching import on_tarry
from tarry._diagnostics import roles
from tarry._export import capture, factorizations, host_state, optimizers, structure, torch_settings
from tarry._export.assignments import Assignments
from tarry._export.device_copies import DeviceCopies, RedirectToDevice
from tarry._export.naming import name_tensors
from tarry._export.reachable import ReachableObjects
from tarry.lowering import schema

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from tarry._export.dynamic.dimensions import Retrace
    from tarry._export.dynamic.probes import Prober

# One for each tensor among the arguments; or none, for those of the examples.
Shapes = Sequence[Sequence[int]]


def _positional_names(fn: Callable[..., Any], count: int) -> list[str]:
    """The names of the function's positional parameters, padded with generated names to at least `count`."""
    names: list[str] = []
    with contextlib.suppress(ValueError):  # A builtin has no signature.
        parameters = inspect.signature(fn.forward if isinstance(fn, nn.Module) else fn).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names + [f"input.{i}" for i in range(len(names), count)]


def _require_exportable(tensors: capture.NamedTensors) -> None:
    for name, tensor in tensors.items():
        if tensor.is_conj() or tensor.is_neg():
            raise TypeError(f"cannot export '{name}': it is a lazy view; call resolve_conj() and resolve_neg() on it")
        if not capture.is_exportable(tensor):
            raise TypeError(f"cannot export '{name}': a file holds no {tensor.layout} tensors of {tensor.dtype}")


def _resized(example: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.empty_permuted(shape, example.dim_order(), dtype=example.dtype, device="meta")


def _prober_for(program: ExportedProgram, retrace: Retrace | None) -> Prober | None:
    """None if the program's inputs have fixed shapes."""
    if not program.range_constraints:
        return None
    from tarry._export.dynamic import dimensions, probes

    return probes.Prober(dimensions.ShapeRange(program, retrace)) if dimensions.is_dynamic(program) else None


class _Exporter:
    def __init__(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._fn, self._args, self._kwargs = fn, args, kwargs
        self._examples: dict[str, Tensor] = {}
        self._positional = _positional_names(fn, len(args))
        arguments = self._name_arguments(args, kwargs)
        self._argument_trees = {name: structure.describe(v, name, self._examples) for name, v in arguments.items()}
        _require_exportable(self._examples)
        self._copies = DeviceCopies(self._examples.values())
        self._roots: list[tuple[str, Any]] = [("", fn)]
        self._objects = self._find_reachable()  # With the state from before the export.

    def run(
        self, destination: capture.Destination, program: ExportedProgram | None, retrace: Retrace | None = None
    ) -> None:
        """`program` gives the range of shapes, if there is one."""
        prober = None if program is None else _prober_for(program, retrace)
        with contextlib.ExitStack() as stack:
            stack.callback(self._restore)
            self._dry_run()
            self._write(destination, stack, prober)

    def _restore(self) -> None:
        self._objects.restore()
        self._copies.restore()

    def _name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, in the order of the function's signature."""
        given = dict(zip(self._positional, args, strict=False)) | dict(kwargs)
        return {name: given[name] for name in self._positional if name in given} | given

    def _find_reachable(self) -> ReachableObjects:
        reachable = ReachableObjects(self._fn)
        for root in self._roots:
            reachable.add(*root)
        return reachable

    def _move_to_device(self) -> None:
        """Moves weights, buffers and optimizer state. Other tensors move at first use: one may be a data set."""
        for _, tensor in self._objects.tensors:
            self._copies.track(tensor)
            if tensor.requires_grad and tensor.is_leaf:
                self._copies.move(tensor)
        for _, module in self._objects.modules:
            tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
            for tensor in filter(capture.is_exportable, tensors):
                self._copies.move(tensor)
            roles.assign(tensors, roles.Role.WEIGHT)
        for _, optimizer in self._objects.optimizers:
            optimizers.keep_on_device(optimizer, self._copies)

    @contextlib.contextmanager
    def _call(self, reachable: ReachableObjects, shapes: Shapes = ()) -> Iterator[tuple[Any, list[Tensor]]]:
        """Calls the function and yields its result and its checks, while the capture is still under way."""
        remaining = iter(shapes)

        def placeholder(example: Tensor) -> Tensor:
            like = _resized(example, next(remaining)) if shapes else example
            return torch.empty_like(like, device="tarry", requires_grad=example.requires_grad)

        args, kwargs = _pytree.tree_map_only(Tensor, placeholder, (tuple(self._args), dict(self._kwargs)))
        inputs: dict[str, Tensor] = {}
        for name, value in self._name_arguments(args, kwargs).items():
            structure.describe(value, name, inputs)
        for name, tensor in inputs.items():
            if tensor is self._examples[name]:
                raise TypeError(f"cannot export '{name}': pass it in a tuple, a list or a dictionary")
        state = {name: t for name, t in name_tensors(reachable).items() if on_tarry(t) and capture.is_exportable(t)}
        with capture.capturing(inputs, state), factorizations.deferring_checks() as checks:
            with torch_settings.recording(not self._copies.uses_device), RedirectToDevice(self._copies):
                result = self._fn(*args, **kwargs)
            yield result, checks

    def _discover(self, name: str, found: nn.Module | Optimizer) -> None:
        """Adds a module or optimizer that the function got in a way that `ReachableObjects` does not follow."""
        known = len(self._objects.optimizers)
        self._roots.append((name, found))
        self._objects.add(name, found)
        self._move_to_device()
        for _, optimizer in self._objects.optimizers[known:]:
            optimizers.watch(optimizer)

    def _before_forward(self, module: nn.Module, _: Any) -> None:
        with torch._C.DisableTorchFunction():
            if module not in self._objects and [*module.parameters(), *module.buffers()]:
                self._discover(type(module).__name__, module)

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        with torch._C.DisableTorchFunction():
            if optimizer not in self._objects:
                self._discover(type(optimizer).__name__, optimizer)
            optimizers.start_momentum(optimizer)

    def _rewind(self, assignments: Assignments) -> None:
        self._objects.restore()
        self._copies.rewind()
        self._move_to_device()
        assignments.unalias()

    def _dry_run(self) -> None:
        """Runs the function and undoes the run, except that the state which it created keeps its initial value."""
        assignments, known = Assignments(self._objects, []), -1
        self._move_to_device()
        # An entry that is assigned the tensor it already had is detected only after the others have been unaliased.
        while len(assignments) > known:
            known = len(assignments)
            for _, optimizer in self._objects.optimizers:
                optimizers.watch(optimizer)
            with (
                nn.modules.module.register_module_forward_pre_hook(self._before_forward),
                register_optimizer_step_pre_hook(self._before_step),
                self._call(self._objects),
            ):
                created = [(each, optimizers.created_state(each)) for _, each in self._objects.optimizers]
            with_grads = [leaf for leaf in self._copies.leaves() if leaf.grad is not None]
            assignments = Assignments(self._objects, self._copies.initial_data())
            self._rewind(assignments)

        for leaf in with_grads:
            if leaf.grad is None:
                leaf.grad = capture.stage(torch.zeros_like(leaf, device="cpu")).to(leaf.device)
        for optimizer, states in created:
            for parameter, state in states.items():
                optimizer.state[parameter].update(_pytree.tree_map_only(Tensor, capture.stage, state))

    def trace(self, dynamic_shapes: Any = None, shapes: Shapes = ()) -> ExportedProgram:
        from tarry._export.dynamic import dimensions

        arguments, remaining = (tuple(self._args), dict(self._kwargs)), iter(shapes)
        if shapes:
            arguments = _pytree.tree_map_only(
                Tensor, lambda x: torch.zeros_like(_resized(x, next(remaining)), device=x.device), arguments
            )
        try:
            return dimensions.trace(self._fn, *arguments, dynamic_shapes)
        finally:
            self._objects.restore()

    def _write(self, destination: capture.Destination, stack: contextlib.ExitStack, prober: Prober | None) -> None:
        self._copies.begin_recording()
        reachable = self._find_reachable()
        initial_data = [(tensor, tensor.data) for _, tensor in reachable.tensors]

        trees: list[structure.Tree] = []

        def record(input_shapes: Shapes) -> capture.Recording:
            outputs: dict[str, Tensor] = {}
            with self._call(reachable, input_shapes) as (result, checks):
                trees.append(structure.describe(result, "output", outputs))
                outputs = {name: x.resolve_conj().resolve_neg() for name, x in outputs.items()}
                _require_exportable(outputs)
                for tensor in outputs.values():
                    self._copies.move(tensor)
                outputs = {name: tensor.detach().clone() for name, tensor in outputs.items()}
                factorizations.attach(checks, outputs)
                Assignments(reachable, initial_data).make_in_place()
                return capture.finish(outputs, stack)

        earlier_fallbacks = fallbacks.by_site.copy()
        start = prober.first_shapes if prober else ()
        first = record(start)
        entries = reachable.entries()
        second = record(start)
        host_state.refuse_changes(reachable, entries, lambda: record(start))
        for op, _, line in fallbacks.by_site - earlier_fallbacks:
            if torch.Tag.nondeterministic_seeded in schema.find_op(op).tags:
                raise capture.export_error(line, f"{op} needs PyTorch to draw its random numbers")
        shape_range = prober.explain(first, record) if prober else None
        if len(set(map(repr, trees))) > 1:
            raise capture.export_error("", "a second call returns other numbers or strings; return them in tensors")
        signature = json.dumps([self._positional, self._argument_trees, trees[0]])
        if prober:
            destination.write_range(prober.recordings, second, shape_range, signature)
        else:
            destination.write(first, second, signature)
        if any("initial_lr" in group for _, optimizer in reachable.optimizers for group in optimizer.param_groups):
            message = "the optimizer's scheduler is not exported: set the loaded model's state 'optimizer.lr' instead"
            warnings.warn(message, stacklevel=4)


def export(
    fn: Callable[..., Any],
    args: Any,
    path: capture.FilePath,
    target: str | None = None,
    devices: int = 1,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> None:
    """Compiles a module or function, for arguments of the shapes and dtypes of `args` and `kwargs`, into a file.

    `target` is such as "x86-64-v3" or "cuda:sm_90"; by default, this machine. The tensors that `fn` reads become the
    file's weights, and those that it updates carry over from call to call. Here they are left as they were.

    `dynamic_shapes` is as for `torch.export.export`, and makes the file serve a range of shapes. Each dynamic
    dimension needs a maximum.
    """
    destination = capture.Destination(path, target, devices)
    exporter = _Exporter(fn, args if isinstance(args, tuple | list) else (args,), kwargs or {})
    program = None if dynamic_shapes is None else exporter.trace(dynamic_shapes)
    exporter.run(destination, program, lambda shapes: exporter.trace(shapes=shapes))


def export_program(program: ExportedProgram, module: nn.Module, destination: capture.Destination) -> None:
    """Compiles `module`, which is `program.module()`, for all the shapes that the program allows."""
    _Exporter(module, *program.example_inputs).run(destination, program)
