"""Makes `torch.cuda` and its submodules serve tarry.

Each name is replaced wherever PyTorch defines or re-exports it. PyTorch's other functions, such as `memory_summary`,
are written in terms of those and so need no change. Its C++ does not go through any of them, so the CUDA kernels that
run on lent buffers still see the real GPU.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from tarry._as_cuda import comm, cuda_graphs, cuda_memory, devices, kernel_libraries, static_types
from tarry._core import stand_in
from tarry._core.patching import adapt
from tarry._distributed import sharing
from tarry._integrations import device_module, hardware, streams

_MODULES = [torch.cuda] + [
    vars(torch.cuda)[name] for name in ("_utils", "graphs", "memory", "profiler", "random", "streams")
]

# The names that each module defines for `torch.cuda`. Those of PyTorch's own are listed so that their use is counted.
_DEFINITIONS = {
    device_module: """is_available init manual_seed manual_seed_all seed seed_all initial_seed get_rng_state
        set_rng_state Stream Event current_stream default_stream set_stream stream empty_cache""",
    cuda_graphs: "CUDAGraph graph graph_pool_handle is_current_stream_capturing",
    cuda_memory: """is_initialized memory_stats_as_nested_dict reset_peak_memory_stats mem_get_info MemPool use_mem_pool
        set_per_process_memory_fraction get_per_process_memory_fraction memory_snapshot _snapshot
        _record_memory_history host_memory_stats_as_nested_dict device_memory_used""",
    torch.cuda: """get_device_name get_device_capability get_rng_state_all make_graphed_callables memory_stats
        memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_summary""",
    sys.modules[__name__]: """device_count current_device set_device _exchange_device set_rng_state_all synchronize
        get_device_properties is_bf16_supported cudart ExternalStream""",
}
# These concern state that tarry does not have.
_DO_NOTHING = """ipc_collect caching_allocator_enable reset_accumulated_memory_stats reset_peak_host_memory_stats
    reset_accumulated_host_memory_stats _sleep"""
# Programs also reach these by `torch.get_device_module(x.device)` or `getattr(torch, x.device.type)`.
_ALSO_IN_DEVICE_MODULE = """get_device_capability memory_summary reset_max_memory_allocated ipc_collect
    reset_accumulated_memory_stats set_per_process_memory_fraction CUDAGraph graph graph_pool_handle nvtx"""


def replace(name: str, value: Any) -> None:
    """Gives `torch.cuda.<name>` a new value. The program's calls of a public function are counted."""
    original = getattr(torch.cuda, name, None)
    if callable(value) and not isinstance(value, type) and not name.startswith("_"):
        value = functools.wraps(original or value)(_counted(f"torch.cuda.{name}", value))
    for module in _MODULES:
        if name in vars(module):
            setattr(module, name, value)


def _counted(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and not sys._getframe(1).f_globals.get("__name__", "").startswith("torch."):
            stand_in.translated[name] += 1
        return function(*args, **kwargs)

    return call


# --- Device indices. All name the one logical device, but a program gets back the one that it has set. ---

_current_index = 0


def device_count() -> int:
    """One, except among ranks, each of which expects a device of its own."""
    return sharing.local_position().size


def current_device() -> int:
    if stand_in.is_cuda_real() and hardware.expects_real_gpu():
        return int(torch._C._cuda_getDevice())
    return _current_index


def set_device(device: Any) -> None:
    _exchange_device(_index_of(device))


def _exchange_device(index: int) -> int:
    """Returns the index that was current. A negative one changes nothing."""
    global _current_index
    if index < 0:
        return -1
    previous, _current_index = _current_index, index
    return previous


def _index_of(device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    if isinstance(device, int):
        return device
    if isinstance(device, torch.cuda.device):
        return int(device.idx)
    if device is not None:
        device = torch.device(device)
        if device.type == "cpu" and allow_cpu:
            return -1
        if device.type not in ("cuda", "tarry"):
            raise ValueError(f"Expected a cuda device, but got: {device}")
    if device is not None and device.index is not None:
        return int(device.index)
    if not optional:
        raise ValueError(f"Expected a torch.device with a specified index or an integer, but got:{device}")
    return _current_index


# --- Random numbers. ---


class _Generators(tuple[torch.Generator]):
    """The one generator, under every index."""

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(0 if isinstance(index, int) else index)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    """Takes the current device's state from a list that may have been saved with another number of devices."""
    if states := list(new_states):
        device_module.set_rng_state(states[_current_index % len(states)])


# --- The hardware. ---


def get_device_properties(device: Any = None) -> hardware.Properties:
    if _index_of(device, optional=True) < 0:
        raise AssertionError("Invalid device id")
    return hardware.properties()


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return including_emulation or hardware.properties().major >= 8


def synchronize(device: Any = None) -> None:
    device_module.synchronize()
    kernel_libraries.synchronize()


class ExternalStream(streams.Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> Any:
        if stream_ptr:
            raise NotImplementedError("tarry cannot order its work with another library's stream; use the default one")
        return device_module.default_stream()


class _Runtime:
    """The functions of `torch.cuda.cudart()` that programs call, where there is no CUDA runtime to ask."""

    cudaMemGetInfo = staticmethod(cuda_memory.mem_get_info)
    cudaProfilerStart = cudaProfilerStop = cudaHostRegister = cudaHostUnregister = staticmethod(lambda *_: 0)


class _PlanCache:
    """`torch.backends.cuda.cufft_plan_cache`, which stays empty."""

    size, max_size = 0, 4096

    def __getitem__(self, device: Any) -> _PlanCache:
        return self

    def clear(self) -> None:
        """Does nothing."""


def cudart() -> Any:
    real = getattr(torch._C, "_cudart", None)
    return real if real and hardware.expects_real_gpu() else _Runtime


def _fill_in_for_a_build_without_cuda() -> None:
    replace("get_arch_list", list)
    replace("check_error", lambda code: None)
    marks = dict.fromkeys(("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"), lambda *_: 0)
    vars(torch.cuda.nvtx)["_nvtx"] = types.SimpleNamespace(**marks)


def _with_device(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a constructor or function that is not CUDA's own, but may be given a CUDA device."""
    options = {name: devices.translate(value) for name, value in kwargs.items()}
    return original(*map(devices.translate, args), **options)


def _start_scaler(original: Callable[..., None], self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
    if device == "cuda":
        stand_in.translated['GradScaler("cuda")'] += 1
    original(self, "tarry" if device == "cuda" else device, *args, **kwargs)


def install() -> None:
    for module, names in _DEFINITIONS.items():
        for name in names.split():
            replace(name, getattr(module, name))
    for name in _DO_NOTHING.split():
        replace(name, lambda *args, **kwargs: None)
    replace("can_device_access_peer", lambda device, peer_device: True)
    replace("get_stream_from_external", ExternalStream)
    replace("default_generators", _Generators(device_module.default_generators))
    replace("_CudaDeviceProperties", hardware.Properties)
    replace("_maybe_exchange_device", functools.partial(_exchange_device))  # Dynamo tells the two apart.
    replace("_get_device_index", _index_of)
    # PyTorch's Python never starts the real CUDA. Its C++ does so by itself when a kernel needs it.
    replace("_initialized", True)
    replace("_lazy_init", lambda: None)
    replace("_lazy_call", lambda function, **_: function())
    if not torch.cuda._is_compiled():
        _fill_in_for_a_build_without_cuda()
    for name in _ALSO_IN_DEVICE_MODULE.split():
        setattr(device_module, name, getattr(torch.cuda, name))
    # tarry keeps its own plans for Fourier transforms.
    vars(torch.backends.cuda)["cufft_plan_cache"] = _PlanCache()
    for kind in (torch.Stream, torch.Event):
        static_types.wrap_constructor(kind, _with_device)
    adapt(torch.accelerator, "_get_device_index", _with_device)
    adapt(torch.amp.grad_scaler.GradScaler, "__init__", _start_scaler)
    comm.install()
    kernel_libraries.install()
