"""Times exported models through each of tarry's interfaces, beside ONNX Runtime and OpenVINO.

    ./dev bench --serving [--no-write] [MODEL[=RATIO] ...]

All is in float32. The peers join if `onnx`, `onnxscript` and their own package are installed, and the C interface if
there is a `cc`. Each contender has its own process and they take turns. The ratio is the best peer's median over that
of `tarry.load`. Exits 1 if a model misses the RATIO given for it, or a result is not eager's.
The figures go into docs/performance.md.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import page
import torch
from contenders import SECONDS_PER_TURN, Process, add_targets, parse_targets, seconds_per_call
from torch import Tensor, nn
from workloads.models import MINILM

ROUNDS = 7
ROOT = Path(__file__).resolve().parents[2]
# The last contender's threads may spin for this long.
SETTLING_SECONDS = 0.1


class _Encoder(nn.Module):
    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.bert = BertModel(BertConfig(**MINILM))

    def forward(self, ids: Tensor) -> Tensor:
        return self.bert(ids).last_hidden_state.mean(1)


def _vision(name: str, *shape: int) -> tuple[nn.Module, Tensor]:
    import torchvision

    return torchvision.models.get_model(name), torch.randn(shape)


def _perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(37, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 3))


MODELS: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {
    "resnet50": lambda: _vision("resnet50", 1, 3, 224, 224),
    "mobilenet_v2": lambda: _vision("mobilenet_v2", 1, 3, 224, 224),
    "minilm": lambda: (_Encoder(), torch.randint(30522, (4, 48))),
    "minilm_query": lambda: (_Encoder(), torch.randint(30522, (1, 7))),
    "resnet18_batch": lambda: _vision("resnet18", 7, 3, 170, 202),
    "perceptron": lambda: (_perceptron(), torch.randn(1, 37)),
}


def export(name: str, directory: Path, for_peers: bool) -> None:
    """Writes the model's files, its input, and eager's result."""
    import tarry

    torch.manual_seed(0)
    model, x = MODELS[name]()
    with torch.no_grad():
        np.save(directory / "expected.npy", model.eval()(x))
    np.save(directory / "x.npy", x)
    tarry.export(model, (x,), directory / "model.tarry", target="cpu")
    if for_peers:
        torch.onnx.export(model, (x,), directory / "model.onnx", verbose=False)


class Server:
    """Serves the model whose files are in the working directory. `result` is that of its first call."""

    call: Callable[[], Any]

    def result(self) -> np.ndarray:
        return np.asarray(self.call())

    def seconds_per_call(self) -> float:
        return seconds_per_call(self.call)


class Loaded(Server):
    def __init__(self, x: np.ndarray) -> None:
        import tarry

        model, tensor = tarry.load("model.tarry"), torch.from_numpy(x)
        self.call = lambda: model(tensor)


class OnnxRuntime(Server):
    def __init__(self, x: np.ndarray) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession("model.onnx", options)
        feed = {session.get_inputs()[0].name: x}
        self.call = lambda: session.run(None, feed)[0]


class OpenVino(Server):
    def __init__(self, x: np.ndarray) -> None:
        # Otherwise its package imports a converter that reports its use over the network.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        model = openvino.Core().compile_model("model.onnx", "CPU", settings)
        self.call = lambda: model([x])[0]


class Command(Server):
    """A call's time is what a further step adds to that of the whole process."""

    def __init__(self, _: np.ndarray) -> None:
        self.steps, once = 2, self._run(1)
        while self._run(1 + self.steps) - once < SECONDS_PER_TURN:
            self.steps *= 4

    def _run(self, steps: int) -> float:
        begin = time.perf_counter()
        subprocess.run(["tarry-run", "model.tarry", "-i", "x.npy", "-o", "y.npy", f"--steps={steps}"], check=True)
        return time.perf_counter() - begin

    def result(self) -> np.ndarray:
        return np.load("y.npy")

    def seconds_per_call(self) -> float:
        return (self._run(1 + self.steps) - self._run(1)) / self.steps


class CProgram(Server):
    def __init__(self, x: np.ndarray) -> None:
        library = (ROOT / ".build/bin/frontend").resolve()
        headers = [f"-I{ROOT}", f"-idirafter{sys.prefix}/include"]
        linking = [f"-L{library}", f"-Wl,-rpath,{library}", "-Wl,--allow-shlib-undefined", "-ltarry"]
        subprocess.run(["cc", "-O2", Path(__file__).with_name("time_model.c"), *headers, *linking], check=True)
        x.tofile("x.bin")
        command = ["./a.out", "model.tarry", "x.bin", "y.bin"]
        self.program = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def result(self) -> np.ndarray:
        self.seconds_per_call()
        return np.fromfile("y.bin", np.float32)

    def seconds_per_call(self) -> float:
        assert self.program.stdout
        print(SECONDS_PER_TURN, file=self.program.stdin, flush=True)
        return float(self.program.stdout.readline())


PEERS = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}
SERVERS: dict[str, Callable[[np.ndarray], Server]] = {
    "ONNX Runtime": OnnxRuntime,
    "OpenVINO": OpenVino,
    "`tarry.load`": Loaded,
    "`tarry-run`": Command,
    "C": CProgram,
}

_server: Server  # The one that this process runs.


def _start(contender: str, directory: Path) -> None:
    global _server
    os.chdir(directory)
    _server, expected = SERVERS[contender](np.load("x.npy")), np.load("expected.npy").ravel()
    np.testing.assert_allclose(_server.result().ravel(), expected, atol=1e-3 * abs(expected).max(), err_msg=contender)


def _time() -> float:
    time.sleep(SETTLING_SECONDS)
    return _server.seconds_per_call()


def measure(name: str, contenders: list[str]) -> dict[str, float]:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with Process() as exporter:
            exporter.submit(export, name, directory, any(peer in contenders for peer in PEERS)).result()
        processes = {contender: stack.enter_context(Process()) for contender in contenders}
        for contender, process in processes.items():
            process.submit(_start, contender, directory).result()
        rounds = [[process.submit(_time).result() for process in processes.values()] for _ in range(ROUNDS)]
    return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def _is_available(contender: str) -> bool:
    if contender in PEERS:
        return all(map(importlib.util.find_spec, ("onnx", "onnxscript", PEERS[contender])))
    return contender != "C" or shutil.which("cc") is not None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_targets(parser, "MODEL")
    args = parser.parse_intermixed_args()
    contenders, missed = list(filter(_is_available, SERVERS)), False
    for name, wanted in parse_targets(parser, args.targets or MODELS, MODELS).items():
        seconds = measure(name, contenders)
        ratio = min((seconds[peer] for peer in PEERS if peer in seconds), default=math.nan) / seconds["`tarry.load`"]
        cells = {title: page.number(1e3 * seconds[title]) if title in seconds else "" for title in SERVERS}
        cells["Ratio"] = "" if math.isnan(ratio) else f"{ratio:.2f}"
        print(
            f"{name}, in ms:",
            ", ".join(f"{title.strip('`')} {cell}" for title, cell in cells.items() if cell),
            flush=True,
        )
        missed |= bool(wanted) and not ratio >= wanted
        if page.is_writable() and not args.no_write:
            page.update("serving", page.machine(), {"Model": f"`{name}`"}, cells)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
