"""What `tarry doctor` checks."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Any, NamedTuple

import tarry_common

from tarry_command import launch

OK, WARNING, FAILED = "ok", "warning", "FAILED"
MARK = "tarry doctor finds: "

_OLDEST_DRIVER = 12000  # Reads PTX 8.0.
_NO_DEVICE = 100
_COMPUTE_CAPABILITY = (75, 76)
_CUDA_LIBRARIES = {
    "cuBLASLt": (("libcublasLt.so.13", "libcublasLt.so.12"), "matrix products use slower, generated kernels"),
    "cuDNN": (("libcudnn.so.9",), "convolutions use slower, generated kernels"),
    "cuFFT": (("libcufft.so.12", "libcufft.so.11"), "FFTs run on the host"),
    "NCCL": (("libnccl.so.2",), "only one GPU can be used"),
}


class Finding(NamedTuple):
    verdict: str
    text: str
    remedy: str = ""


class Check(NamedTuple):
    run: Callable[[], Iterator[Finding]]
    remedy: str  # The advice to give after an exception, a crash or a hang.
    needs: str = ""
    least_seconds: float = 0
    sees_cluster: bool = False
    may_join: bool = False


def _installation() -> Iterator[Finding]:
    host = f"Python {platform.python_version()}, {' '.join(platform.libc_ver())}, {len(os.sched_getaffinity(0))} cores"
    for name in ("libtarry.so", "libtarry_mesh.so"):
        ctypes.CDLL(tarry_common.library(f"frontend/{name}"))
    yield Finding(OK, f"tarry {metadata.version('tarry')} in {tarry_common.PACKAGE}; {host}")
    if releases := " and ".join(tarry_common.shim_releases()):
        yield Finding(OK, f"it is built for PyTorch {releases}; with any other, the first import builds a shim")
    try:
        tarry_common.cache().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=tarry_common.cache()).close()
        yield Finding(OK, f"the cache is {tarry_common.cache()}")
    except OSError as error:
        text = f"cannot write to the cache {tarry_common.cache()}: {error.strerror}"
        yield Finding(WARNING, text, "set TARRY_CACHE_DIR to a directory that you can write to")


def _pytorch() -> Iterator[Finding]:
    import torch

    yield Finding(OK, f"PyTorch {torch.__version__} in {os.path.dirname(torch.__file__)}")
    yield Finding(OK, f"its shim is {importlib.import_module('tarry._core.native')._shim._name}")


def _open_cuda(*names: str) -> ctypes.CDLL:
    """Opens a CUDA library as the runtime does, preferring one that is already loaded."""
    directory = os.environ.get("TARRY_CUDA_LIBRARY_DIR")
    paths = [os.path.abspath(os.path.join(directory, name)) if directory else name for name in names]
    for mode in (os.RTLD_NOLOAD, os.RTLD_LOCAL):
        for path in paths:
            try:
                return ctypes.CDLL(path, mode)
            except OSError as error:
                failure = error
    raise failure


def _ask(function: Any, *arguments: int) -> int:
    answer = ctypes.c_int()
    if status := function(ctypes.byref(answer), *arguments):
        raise OSError(f"{function.__name__} gave error {status}")
    return answer.value


def _has_driver() -> bool:
    try:
        return bool(_open_cuda("libcuda.so.1"))
    except OSError:
        return False


def _driver() -> Iterator[Finding]:
    wanted = bool(os.environ.get("GPU_NUM_DEVICES"))
    verdict = FAILED if wanted else WARNING
    try:
        driver = _open_cuda("libcuda.so.1")
    except OSError as error:
        if wanted or os.environ.get("TARRY_CUDA_LIBRARY_DIR") or os.path.exists("/dev/nvidiactl"):
            remedy = (
                "install NVIDIA's driver, or start the container with GPUs; check TARRY_CUDA_LIBRARY_DIR if it is set"
            )
            yield Finding(verdict, f"no NVIDIA driver: {error}", remedy)
        else:
            yield Finding(OK, "no NVIDIA driver, so tarry uses the CPU")
        return
    if (status := driver.cuInit(0)) == _NO_DEVICE:
        yield Finding(
            verdict, "the driver shows no GPU", "check CUDA_VISIBLE_DEVICES, and that your job was given GPUs"
        )
        return
    if status:
        yield Finding(verdict, f"the driver does not start: error {status}", CHECKS["driver"].remedy)
        return
    version = _ask(driver.cuDriverGetVersion)
    text = f"NVIDIA's driver, for CUDA {version // 1000}.{version % 1000 // 10}"
    yield Finding(OK, text) if version >= _OLDEST_DRIVER else Finding(FAILED, text, "update it to CUDA 12.0 or later")
    for index in range(_ask(driver.cuDeviceGetCount)):
        gpu, name = _ask(driver.cuDeviceGet, index), ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), gpu)
        major, minor = (_ask(driver.cuDeviceGetAttribute, part, gpu) for part in _COMPUTE_CAPABILITY)
        yield Finding(OK, f"GPU {index}: {name.value.decode(errors='replace')}, sm_{major}{minor}")


def _libraries() -> Iterator[Finding]:
    importlib.import_module("torch")  # PyTorch loads its own CUDA libraries, which tarry then finds.
    for library, (names, loss) in _CUDA_LIBRARIES.items():
        try:
            opened = _open_cuda(*names)
        except OSError as error:
            remedy = "install a CUDA build of PyTorch, which brings it, or name its directory in TARRY_CUDA_LIBRARY_DIR"
            if _has_driver():
                yield Finding(WARNING, f"no {library}, so {loss}: {error}", remedy)
            else:
                yield Finding(OK, f"no {library}, which only a GPU needs")
            continue
        with open("/proc/self/maps") as maps:
            mapped = (line.split(maxsplit=5)[-1].strip() for line in maps if f"/{opened._name}" in line)
            yield Finding(OK, f"{library} is {next(mapped, opened._name)}")


def _cluster() -> Iterator[Finding]:
    mesh = ctypes.CDLL(tarry_common.library("frontend/libtarry_mesh.so"))
    text = ctypes.create_string_buffer(4096)
    if mesh.tarry_mesh_describe_cluster(text, ctypes.c_size_t(len(text))):
        raise OSError(text.value.decode(errors="replace"))
    yield Finding(OK, text.value.decode(errors="replace"))


def _compute() -> tuple[str, dict[str, Any]]:
    """Compares a product, a fused function and a reduction with PyTorch's. Gives the devices and the counters."""
    import tarry
    import torch

    def function(x: torch.Tensor) -> torch.Tensor:
        return torch.tanh(x @ x.new_ones(32, 32) / 8).exp().sum(0)

    x = torch.randn(64, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    if not torch.allclose(function(tarry.shard(x.to("tarry"), 0)).cpu(), function(x), rtol=1e-9):
        raise ArithmeticError("the result differs from PyTorch's")
    return ", ".join(tarry.devices()), tarry.metrics()


def _kernel() -> Iterator[Finding]:
    os.environ["TARRY_SHARDING"] = "never"
    devices, counters = _compute()
    if not counters["kernel_launches"] or counters["fallbacks"]:
        raise RuntimeError("PyTorch's own kernels did the work")
    yield Finding(OK, f"a compiled kernel gives PyTorch's result on {devices}")


def _collective() -> Iterator[Finding]:
    """Checks a collective, on two CPU devices if only one device is asked for."""
    counts = (os.environ.get(name) or "1" for name in ("GPU_NUM_DEVICES", "CPU_NUM_DEVICES"))
    if os.environ.get("TARRY_NUM_PROCESSES") == "1" and set(counts) == {"1"}:
        os.environ.update(GPU_NUM_DEVICES="", CPU_NUM_DEVICES="2")
    devices, counters = _compute()
    if not counters["collectives"]:
        raise RuntimeError(f"nothing was exchanged between {devices}; --join needs a cluster")
    yield Finding(OK, f"an all-reduce gives the right sum over {devices}")


def _mesh() -> Iterator[Finding]:
    os.environ.update(GPU_NUM_DEVICES="", CPU_NUM_DEVICES="1", TARRY_MESH="", TARRY_MESH_TOKEN=os.urandom(16).hex())
    with tempfile.TemporaryDirectory() as scratch:
        # `tarry status` should still find the user's latest job.
        os.environ.update(TARRY_CACHE_DIR=str(tarry_common.cache()), XDG_CACHE_HOME=scratch)
        program = f"import sys; from {__name__} import _mesh_member; sys.exit(_mesh_member())"
        if status := launch.launch([sys.executable, "-c", program], 2):
            sys.exit(status)
    yield Finding(OK, "two processes on this host meet through gRPC, and sum through Gloo")


def _mesh_member() -> str | None:
    try:
        return None if _compute()[1]["collectives"] else "nothing was exchanged"
    except Exception as error:
        return str(error)


_DEVICES = "see what the message names; GPU_NUM_DEVICES and CPU_NUM_DEVICES choose the devices"
# Each check comes after the check that it needs.
CHECKS = {
    "install": Check(_installation, "reinstall tarry; it needs Linux on x86-64 with glibc 2.28 or later"),
    # The import may have to build the shim.
    "pytorch": Check(_pytorch, "install PyTorch 2.11 or later, and a C++20 compiler", "install", least_seconds=1800),
    "driver": Check(_driver, "see whether nvidia-smi works, and reboot after an update of the driver"),
    "libraries": Check(_libraries, "reinstall PyTorch, and check TARRY_CUDA_LIBRARY_DIR if it is set", "pytorch"),
    "cluster": Check(
        _cluster,
        "set all of TARRY_MESH (host:port), TARRY_NUM_PROCESSES and TARRY_PROCESS_INDEX, or leave them to a launcher",
        "install",
        sees_cluster=True,
    ),
    "kernel": Check(_kernel, _DEVICES, "pytorch"),
    "collective": Check(_collective, f"{_DEVICES}, and NCCL_DEBUG=INFO shows what NCCL does", "kernel", may_join=True),
    "mesh": Check(_mesh, "allow connections over 127.0.0.1, and check GLOO_SOCKET_IFNAME if it is set", "pytorch"),
}


def _report(finding: Finding) -> None:
    # In one write, so that a check which is killed leaves no half of a line.
    os.write(sys.stdout.fileno(), f"{MARK}{json.dumps(finding)}\n".encode())


def main(name: str) -> None:
    """Prints one check's findings, for doctor.py to read."""
    check = CHECKS[name]
    try:
        for finding in check.run():
            _report(finding)
    except Exception as error:
        _report(Finding(FAILED, str(error) or type(error).__name__, check.remedy))
