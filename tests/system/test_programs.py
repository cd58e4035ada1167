"""Runs the example and the parity check as a user would."""

import ast
import gzip
import re
import runpy
import struct
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/train_mnist.py"
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(*shape, fill=0):
    header = bytes([0, 0, 8, len(shape)]) + struct.pack(f">{len(shape)}I", *shape)
    return header + bytes([fill]) * torch.Size(shape).numel()


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


def test_the_example_learns_alike_on_one_device_and_on_two(run_python):
    outputs = [run_python(EXAMPLE, "--print-losses=5", cpus=devices) for devices in (1, 2)]
    one, two = ([float(loss) for loss in re.findall(r"loss: (\S+)", output)] for output in outputs)
    assert len(one) == 5
    assert two[0] == pytest.approx(one[0], rel=1e-5)
    assert two == pytest.approx(one, rel=1e-3)
    for devices, output in enumerate(outputs, 1):
        *_, metrics_line, last_line = output.splitlines()
        metrics = ast.literal_eval(metrics_line.removeprefix("metrics: "))
        assert (metrics["collectives"] > 0) == (devices > 1)
        assert not metrics["fallbacks"]
        assert float(re.fullmatch(r"test accuracy: (\d+\.\d\d)%", last_line)[1]) >= 95


def test_the_example_reads_idx_files_gzipped_or_not(example, tmp_path):
    (tmp_path / f"{IMAGES}.gz").write_bytes(gzip.compress(idx(3, 28, 28, fill=200)))
    (tmp_path / LABELS).write_bytes(idx(3, fill=7))
    images, labels = example["read_digits"](tmp_path, "train")
    assert torch.equal(images, torch.full((3, 28, 28), 200))
    assert labels.tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        pytest.param(idx(3, 28, 28), None, f"neither {LABELS}", id="missing"),
        pytest.param(b"", idx(3), "not an IDX file", id="no header"),
        pytest.param(idx(3), idx(3), "not an IDX file", id="labels for images"),
        pytest.param(idx(3, 28, 28)[:-1], idx(3), "2351 bytes of data", id="truncated"),
        pytest.param(gzip.compress(idx(3, 28, 28))[:-9], idx(3), "cannot read", id="truncated gzip"),
        pytest.param(idx(0, 28, 28), idx(0), "is empty", id="empty"),
        pytest.param(idx(3, 32, 32), idx(3), "28x28", id="other size"),
        pytest.param(idx(3, 28, 28), idx(4), "4 labels", id="other count"),
        pytest.param(idx(3, 28, 28), idx(3, fill=10), "label 10", id="bad label"),
    ],
)
def test_the_example_explains_bad_data(example, tmp_path, images, labels, message):
    (tmp_path / IMAGES).write_bytes(images)
    if labels is not None:
        (tmp_path / LABELS).write_bytes(labels)
    with pytest.raises(example["DataError"], match=message):
        example["read_digits"](tmp_path, "train")


def parity(name, workloads=(), slow=False, **devices):
    flags = ["--sharded"] if devices.get("cpus", devices.get("gpus")) > 1 else []
    return pytest.param([*flags, *workloads], devices, id=name, marks=[pytest.mark.slow] * slow)


SMALL = ("mlp", "cnn")


@pytest.mark.parametrize(
    ("arguments", "devices"),
    [
        parity("small on 1 cpu", SMALL, cpus=1),
        parity("small on 3 cpus", SMALL, cpus=3),
        parity("small on 4 gpus", SMALL, gpus=4),
        *(parity(f"all on {count} cpus", slow=True, cpus=count) for count in (1, 2, 3)),
        parity("small on 1 gpu", SMALL, slow=True, gpus=1),
        *(parity(f"small on {count} bare gpus", SMALL, slow=True, gpus=count, libraries=False) for count in (1, 4)),
    ],
)
def test_parity(run_python, arguments, devices):
    verdicts = run_python("benchmarks/parity.py", *arguments, **devices).strip().split("; ")
    assert verdicts[:2] == ["mlp: ok", "cnn: ok"]
    assert all(verdict.endswith(": ok") for verdict in verdicts)


@pytest.mark.parametrize(
    ("arguments", "devices"),
    [
        pytest.param(["--tiny", "gpt2_finetune", "gat_train", "gp_fit"], {"gpus": 2}, id="three tiny on 2 gpus"),
        *(pytest.param(["--tiny"], {"gpus": n}, id=f"tiny on {n} gpus", marks=pytest.mark.slow) for n in (1, 2)),
        *(pytest.param([], {"cpus": n}, id=f"small on {n} cpus", marks=pytest.mark.slow) for n in (1, 3)),
    ],
)
def test_parity_of_library_models(run_python, arguments, devices):
    output = run_python("benchmarks/parity.py", "--set", "models", *arguments, **devices)
    verdicts = output.strip().splitlines()[-1].split("; ")
    assert len(verdicts) >= 3 and all(verdict.endswith(": ok") for verdict in verdicts)
