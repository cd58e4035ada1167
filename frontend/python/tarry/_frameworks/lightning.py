"""Lightning and Fabric, under the package names `lightning`, `pytorch_lightning` and `lightning_fabric`."""

from __future__ import annotations

import functools
import itertools
import pickle
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from tarry._core import stand_in
from tarry._core.import_hook import after_import
from tarry._core.patching import adapt
from tarry._distributed import mesh
from tarry._frameworks._lightning_accelerator import TarryAccelerator, accelerator_class
from tarry._integrations import device_module

_GENERATOR = "tarry_rng_state"
_MIXED = ("16-mixed", "bf16-mixed")

_exchanges = itertools.count()


def _in_trainer(module: str) -> tuple[str, str]:
    return f"lightning.pytorch.{module}", f"pytorch_lightning.{module}"


def _in_fabric(module: str) -> tuple[str, str]:
    return f"lightning.fabric.{module}", f"lightning_fabric.{module}"


def _uses_tarry(owner: Any) -> bool:
    return isinstance(owner.accelerator, TarryAccelerator)


# --- Processes in lockstep: Lightning sees one device, and only the first process writes logs and checkpoints. ---


def _in_lockstep(strategy: Any) -> bool:
    return mesh.process_count() > 1 and not mesh.per_rank and _uses_tarry(strategy)


def _is_global_zero(original: Callable[[Any], bool], self: Any) -> bool:
    return mesh.process_index() == 0 if _in_lockstep(self) else original(self)


def _barrier(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    if _in_lockstep(self):
        mesh.gather(f"lightning {next(_exchanges)}", "")
    original(self, *args, **kwargs)


def _broadcast(original: Callable[[Any, Any, int], Any], self: Any, obj: Any, src: int = 0) -> Any:
    """The sender unpickles the object too, so that all processes upload any tensor in it."""
    if not _in_lockstep(self):
        return original(self, obj, src)
    key = f"lightning {next(_exchanges)}"
    if mesh.process_index() == src:
        mesh.put(key, pickle.dumps(obj))
    return pickle.loads(mesh.get(key))


def _silence_other_processes(original: Callable[[Any], None], self: Any) -> None:
    original(self)
    if _in_lockstep(self.strategy):
        sys.modules["lightning_utilities.core.rank_zero"].rank_zero_only.rank = mesh.process_index()


@after_import(*_in_trainer("strategies.single_device"), *_in_fabric("strategies.single_device"))
def _adapt_single_device(module: Any) -> None:
    adapt(module.SingleDeviceStrategy, "is_global_zero", _is_global_zero)
    adapt(module.SingleDeviceStrategy, "barrier", _barrier)
    adapt(module.SingleDeviceStrategy, "broadcast", _broadcast)


# --- The choice of accelerator and precision. ---


def _choose_tarry(original: Callable[[], str]) -> str:
    return "tarry"


def _set_accelerator(cuda_accelerator: type[Any], original: Callable[[Any], None], self: Any) -> None:
    # A `SingleDeviceStrategy` may name a device, which then takes precedence over an automatic choice.
    if self._accelerator_flag == "tarry" and (device := getattr(self._strategy_flag, "_root_device", None)):
        self._accelerator_flag = str(device.type)
    asked = self._accelerator_flag
    if stand_in.is_on and (asked == "cuda" or type(asked) is cuda_accelerator):
        stand_in.translated["Lightning's CUDAAccelerator"] += 1
        self._accelerator_flag = "tarry"
    original(self)
    if _uses_tarry(self):
        # The connector goes on to choose a strategy by this name, and takes any that it does not know for the CPU.
        self._accelerator_flag = "cuda"


def _set_precision(module: Any, flag: str, plugin: str, original: Callable[[Any], Any], self: Any) -> Any:
    """The connector would autocast and scale for "cuda". The sharding strategies bring plug-ins of their own."""
    has_own = isinstance(self.strategy, module.FSDPStrategy | module.DeepSpeedStrategy)
    if _uses_tarry(self) and not has_own and getattr(self, plugin) is None and getattr(self, flag) in _MIXED:
        setattr(self, plugin, module.MixedPrecision(getattr(self, flag), "tarry"))
    return original(self)


def _adapt_connector(module: Any, connector: type[Any], registry: Any, flag: str, plugin: str) -> None:
    """`flag` and `plugin` name the connector's attributes for the precision, as a string and as an object."""
    accelerator_class(module.CUDAAccelerator).register_accelerators(registry)
    adapt(connector, "_check_and_init_precision", functools.partial(_set_precision, module, flag, plugin))
    adapt(
        connector,
        "_set_parallel_devices_and_init_accelerator",
        functools.partial(_set_accelerator, module.CUDAAccelerator),
    )
    adapt(connector, "_choose_auto_accelerator", _choose_tarry)
    adapt(connector, "_choose_gpu_accelerator_backend", _choose_tarry)
    adapt(connector, "_lazy_init_strategy", _silence_other_processes)


@after_import(*_in_trainer("trainer.connectors.accelerator_connector"))
def _adapt_trainer(module: Any) -> None:
    connector, registry = module._AcceleratorConnector, module.AcceleratorRegistry
    _adapt_connector(module, connector, registry, "_precision_flag", "_precision_plugin_flag")


@after_import(*_in_fabric("connector"))
def _adapt_fabric(module: Any) -> None:
    _adapt_connector(module, module._Connector, module.ACCELERATOR_REGISTRY, "_precision_input", "_precision_instance")


# --- Ranks. ---


def _ddp_device_ids(original: Callable[[Any], Any], self: Any) -> Any:
    """Given indices, the strategy would make a CUDA stream."""
    return None if _uses_tarry(self) and not stand_in.is_on else original(self)


def _count_processes(original: Callable[[str, str], int], accelerator: str, devices: str) -> int:
    if accelerator not in (None, "auto", "gpu") and not (accelerator == "cuda" and stand_in.is_on):
        return original(accelerator, devices)
    return len(TarryAccelerator.parse_devices(-1 if devices == "auto" else devices))


@after_import(*_in_trainer("strategies.ddp"))
def _adapt_trainer_ddp(module: Any) -> None:
    adapt(module.DDPStrategy, "determine_ddp_device_ids", _ddp_device_ids)


@after_import(*_in_fabric("strategies.ddp"))
def _adapt_fabric_ddp(module: Any) -> None:
    adapt(module.DDPStrategy, "_determine_ddp_device_ids", _ddp_device_ids)


@after_import(*_in_fabric("cli"))
def _adapt_fabric_run(module: Any) -> None:
    adapt(module, "_get_num_processes", _count_processes)


# --- Random numbers. ---


def _collect_generators(original: Callable[..., dict[str, Any]], *args: Any, **kwargs: Any) -> dict[str, Any]:
    return original(*args, **kwargs) | {_GENERATOR: device_module.get_rng_state()}


def _set_generators(original: Callable[[Any], None], rng_state_dict: dict[str, Any]) -> None:
    original(rng_state_dict)
    if _GENERATOR in rng_state_dict:
        device_module.set_rng_state(rng_state_dict[_GENERATOR])


def _dump_checkpoint(original: Callable[..., dict[str, Any]], self: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    checkpoint = original(self, *args, **kwargs)
    if _uses_tarry(self.trainer) and "optimizer_states" in checkpoint:
        checkpoint[_GENERATOR] = device_module.get_rng_state()
    return checkpoint


def _restore_training(original: Callable[[Any], None], self: Any) -> None:
    """The checkpoint holds the first rank's generator. Another rank takes it only if they have the same seed."""
    original(self)
    if _GENERATOR not in self._loaded_checkpoint or self.trainer.state.fn != "fit":
        return
    saved = torch.Generator("tarry").set_state(self._loaded_checkpoint[_GENERATOR].cpu())
    if self.trainer.is_global_zero or saved.initial_seed() == device_module.initial_seed():
        device_module.set_rng_state(saved.get_state())


@after_import(*_in_fabric("utilities.seed"))
def _isolate_generator(module: Any) -> None:
    """The sanity check and the tuner must leave the generator as they found it, and `ddp_spawn` passes it on."""
    adapt(module, "_collect_rng_states", _collect_generators)
    adapt(module, "_set_rng_states", _set_generators)


@after_import(*_in_trainer("trainer.connectors.checkpoint_connector"))
def _checkpoint_generator(module: Any) -> None:
    """Lightning saves no generator, so a resumed run would drop other units than one that never stopped."""
    adapt(module._CheckpointConnector, "dump_checkpoint", _dump_checkpoint)
    adapt(module._CheckpointConnector, "restore_training_state", _restore_training)


# --- The profiler. ---


def _profiled_activities(original: Callable[[Any], list[ProfilerActivity]], self: Any) -> list[ProfilerActivity]:
    return original(self) if stand_in.is_on else list(torch.profiler.supported_activities())


@after_import(*_in_trainer("profilers.pytorch"))
def _profile_tarry(module: Any) -> None:
    adapt(module.PyTorchProfiler, "_default_activities", _profiled_activities)


# --- The batch-size finder. ---


def _is_out_of_memory(original: Callable[[BaseException], bool], exception: BaseException) -> bool:
    return isinstance(exception, torch.OutOfMemoryError) or original(exception)


def _run_trial(original: Callable[..., None], trainer: Any, *args: Any, **kwargs: Any) -> None:
    """Waits for the trial's work, since a lack of memory would otherwise be raised in the next trial."""
    try:
        original(trainer, *args, **kwargs)
        if _uses_tarry(trainer):
            device_module.synchronize()
    except torch.OutOfMemoryError:
        trainer._results.batch = None  # Lightning would keep the failed batch until it had loaded the next.
        trainer._results.clear()  # The values that the trial logged raise if they are read, as teardown does.
        raise


@after_import(*_in_trainer("utilities.memory"))
def _recognise_lack_of_memory(module: Any) -> None:
    adapt(module, "is_oom_error", _is_out_of_memory)


@after_import(*_in_trainer("tuner.batch_size_scaling"))
def _finish_trials(module: Any) -> None:
    adapt(module, "_try_loop_run", _run_trial)
