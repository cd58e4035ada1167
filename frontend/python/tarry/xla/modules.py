"""The modules of `torch_xla` that exist here, and their names."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator
from datetime import timedelta
from importlib.machinery import ModuleSpec
from typing import Any, NoReturn

import torch.distributed as dist
from torch._C._distributed_c10d import HashStore
from torch.distributed.rendezvous import register_rendezvous_handler, rendezvous

import tarry
from tarry._distributed import launcher, ranks
from tarry._integrations import device_module
from tarry.xla import amp, collectives, loaders, processes, profiler, reports, steps, variables


def _from(module: types.ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _seed(seed: int, device: object = None) -> None:
    device_module.manual_seed(seed)


_MODULES: dict[str, dict[str, Any]] = {
    "torch_xla": {
        "devices": lambda: [tarry.device()],
        "device_count": processes.addressable_device_count,
        "manual_seed": _seed,
        **_from(processes, "device launch"),
        **_from(steps, "compile step sync"),
    },
    "torch_xla.amp": _from(amp, "GradScaler autocast"),
    "torch_xla.amp.autocast_mode": _from(amp, "autocast"),
    "torch_xla.amp.grad_scaler": _from(amp, "GradScaler"),
    "torch_xla.amp.syncfree": _from(amp, "Adam AdamW SGD"),
    "torch_xla.runtime": {
        "world_size": tarry.process_count,
        "global_ordinal": tarry.process_index,
        "global_runtime_device_count": processes.global_device_count,
        "addressable_runtime_device_count": processes.addressable_device_count,
        "using_pjrt": lambda: True,
        "is_spmd": lambda: False,
        "is_bf16_supported": device_module.is_bf16_supported,
        # Compiled kernels are always kept, in TARRY_CACHE_DIR.
        "initialize_cache": lambda path, readonly=False: None,
        **_from(tarry, "process_count process_index"),
        **_from(processes, "addressable_device_count global_device_count local_device_count local_process_count"),
        **_from(processes, "device_type get_master_ip host_index local_ordinal"),
    },
    "torch_xla.core": {},
    "torch_xla.core.xla_env_vars": {name: name for name in variables.NAMES},
    "torch_xla.core.xla_model": {
        "xla_device": processes.device,
        "xrt_world_size": lambda defval=1: tarry.process_count(),
        "get_ordinal": lambda defval=0: tarry.process_index(),
        "get_local_ordinal": lambda defval=0: processes.local_ordinal(),
        "xla_device_hw": processes.device_type,
        "mark_step": steps.sync,
        "wait_device_ops": lambda devices=(): tarry.sync(wait=True),
        "set_rng_state": _seed,
        "_fetch_gradients": collectives.gradients_of,
        **_from(reports, "RateTracker get_memory_info"),
        **{f"REDUCE_{name.upper()}": name for name in collectives.REDUCTIONS},
        **_from(processes, "is_master_ordinal master_print"),
        **_from(steps, "add_step_closure optimizer_step save"),
        **_from(collectives, "all_gather all_reduce broadcast_master_param mesh_reduce reduce_gradients rendezvous"),
    },
    "torch_xla.debug": {},
    "torch_xla.debug.metrics": {
        "short_metrics_report": reports.metrics_report,
        **dict.fromkeys(["clear_all", "clear_counters"], tarry.reset_metrics),
        **_from(reports, "counter_names counter_value metrics_report"),
    },
    "torch_xla.debug.profiler": {
        **dict.fromkeys(["Trace", "trace_me"], profiler.named_range),
        "StepTrace": profiler.step_range,
        **_from(profiler, "start_server start_trace stop_trace trace trace_detached"),
    },
    "torch_xla.distributed": {},
    "torch_xla.distributed.parallel_loader": _from(loaders, "MpDeviceLoader ParallelLoader"),
    "torch_xla.distributed.xla_backend": {},
    "torch_xla.distributed.xla_multiprocessing": _from(processes, "spawn"),
    "torch_xla.test": {},
    "torch_xla.test.test_utils": _from(
        reports, "close_summary_writer get_summary_writer now print_test_update print_training_update write_to_summary"
    ),
    "torch_xla.utils": {},
    "torch_xla.utils.utils": _from(loaders, "SampleGenerator") | _from(variables, "check_env_flag getenv_as"),
}


def _unsupported(name: str) -> str:
    return f"{name} is unsupported: tarry.xla supplies only the common part of PyTorch/XLA"


class _Module(types.ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_unsupported(f"{self.__name__}.{name}"))


class _UnsupportedFinder:
    """Rejects the import of any module of `torch_xla` that `install` has not put in `sys.modules`."""

    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> None:
        if name.startswith("torch_xla."):
            raise ImportError(_unsupported(name), name=name)


def _rendezvous(url: str, timeout: timedelta = dist.default_pg_timeout, **_: object) -> Iterator[Any]:
    if tarry.process_count() == 1:
        return iter([(HashStore(), 0, 1)])
    ranks.enter()
    return rendezvous("env://", timeout=timeout)


def install() -> None:
    for name, members in _MODULES.items():
        module = sys.modules[name] = _Module(name)
        vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
    sys.meta_path.insert(0, _UnsupportedFinder)
    amp.install()
    ranks.register_backend("xla")
    register_rendezvous_handler("xla", _rendezvous)
    # A PyTorch/XLA script treats every process as a rank, whether or not it calls `launch`.
    if tarry.process_count() > 1 and not launcher.child_count():
        ranks.enter()
