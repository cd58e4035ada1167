"""`tarry-run`, `tarry compile` and `tarry inspect`, and files that come from elsewhere."""

import re
import resource
from pathlib import Path

import numpy as np
import pytest
import tarry
import tarry_command
import torch
import torchvision
import version1
from torch import nn
from torch.testing import assert_close

HERE = Path(__file__).parent
BIN = HERE / "../../.build/bin"
GRAPH = (HERE / "graph.mlir").read_text()


@pytest.fixture(autouse=True)
def setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)


def read(file):
    return torch.from_numpy(np.load(file))


def with_statistics(model, shape):
    """Fresh batch norms would do nothing."""
    with torch.no_grad():
        model(torch.randn(shape) + 1)
    return model.eval()


def test_resnet_gives_pytorchs_logits(path, command):
    model, x = with_statistics(torchvision.models.resnet18(), (4, 3, 64, 64)), torch.randn(1, 3, 224, 224)
    tarry.export(model, (torch.zeros_like(x),), path, target="cpu")
    np.save("x.npy", x)
    command("tarry-run", path, "--input", "x.npy", "--output", "y.npy")
    assert_close(read("y.npy"), model(x), rtol=1e-4, atol=1e-4)


def test_a_cnn_compiled_without_a_gpu_runs_on_one(path, command):
    layers = [nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(288, 10)]
    model, x = with_statistics(nn.Sequential(*layers), (4, 16, 8, 8)), torch.randn(4, 16, 8, 8)
    torch.export.save(torch.export.export(model, (x,)), "model.pt2")
    command("tarry", "compile", "model.pt2", "-o", path, "--target", "cuda:sm_90")
    np.save("x.npy", x)
    run = ("tarry-run", path, "--input", "x.npy", "--output", "y.npy")
    assert "target cuda:sm_90, but this machine has no such GPU" in command(*run, status=1)
    assert "it needs cuDNN for f32" in command(*run, gpus=1, libraries=False, status=1)
    command(*run, gpus=1)
    assert_close(read("y.npy"), model(x), rtol=2e-3, atol=2e-3)  # Its convolutions use TF32.

    tarry.export(model, x, path, target="cuda:sm_80")
    command(*run, gpus=1)
    assert_close(read("y.npy"), model(x), rtol=1e-4, atol=1e-5)
    tarry.export(model, x, path, target="cuda:sm_100")
    assert "for the target cuda:sm_100, but this machine is cuda:sm_90" in command(*run, gpus=1, status=1)


def test_attention_gets_the_kernels_of_the_target(path, command):
    x = torch.randn(1, 1, 128, 16)
    np.save("x.npy", x)
    tarry.export(lambda x: nn.functional.scaled_dot_product_attention(x, x, x), x, path, "cuda:sm_90")
    assert "launch attention_" in command("tarry", "inspect", path)
    command("tarry-run", path, "--input", "x.npy", "--output", "y.npy", gpus=1)
    assert_close(read("y.npy"), nn.functional.scaled_dot_product_attention(x, x, x), rtol=1e-4, atol=1e-5)


def test_a_refusal_in_a_saved_program_names_the_line_that_it_came_from():
    class Finder(nn.Module):
        def forward(self, x):
            return (x * 2).nonzero()

    torch.export.save(torch.export.export(Finder(), (torch.ones(3),)), "model.pt2")
    line = Finder.forward.__code__.co_firstlineno + 1
    with pytest.raises(SystemExit, match=rf"test_commands\.py:{line}\b"):
        tarry_command.main(["compile", "model.pt2"])


@pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-v4+avx512fp16"])
def test_a_level_runs_or_is_refused(path, target):
    tarry.export(torch.softmax, (torch.zeros(3, 100), 1), path, target)
    flags = re.search(r"flags\s*:(.*)", Path("/proc/cpuinfo").read_text())[1].split()
    if {"v2": "sse4_2", "v3": "avx2", "v4": "avx512vl", "16": "avx512_fp16"}[target[-2:]] in flags:
        x = torch.randn(3, 100)
        assert_close(tarry.load(path)(x, 1), x.softmax(1))
    else:
        with pytest.raises(RuntimeError, match=f"compiled for the target {re.escape(target)}, but this machine is x86"):
            tarry.load(path)


def test_version_1_still_runs():
    loaded, (model, step) = tarry.load(HERE / "version1.tarry"), version1.make_step()
    model.load_state_dict({name: loaded.state_dict()[name] for name in model.state_dict()})
    images, labels = torch.randn(64, 16, 4, 4), torch.randint(32, (64,))
    with pytest.raises(IndexError, match="32 is out of range"):
        loaded(images, torch.full((64,), 32))
    results = [loaded(images, labels) for _ in range(3)]
    assert_close([result[:2] for result in results], [step(images, labels)[:2] for _ in results], rtol=1e-4, atol=1e-5)
    assert len({number for *_, numbers in results for number in numbers.tolist()}) == 12


@pytest.mark.parametrize("binary", ["frontend/export/run/tarry-run", "frontend/libtarry_runtime.so"])
def test_the_runtime_links_no_compiler(command, binary):
    libraries = " ".join(line.split()[0] for line in command("ldd", BIN / binary).splitlines())
    assert "libdnnl" in libraries and not re.search("python|torch|c10|LLVM|MLIR|grpc", libraries)
    assert not re.search(rb"_ZN4(llvm|mlir|grpc)", (BIN / binary).read_bytes())


def test_npy_files_of_every_layout(path, command):
    x = np.arange(24).reshape(2, 3, 4)
    arrays = [np.asfortranarray(x.astype(">f4")), x.astype(">i2"), x.astype("f2"), x.astype("u1").T, x > 5]
    arrays += [np.float64(2.5), np.zeros((0, 2), "i1"), np.array([0, 2, 255], "u1").view("?")]
    tensors = [
        torch.tensor(array.tolist(), dtype=getattr(torch, array.dtype.name)).reshape(array.shape) for array in arrays
    ]
    arrays.append(np.array([1.00390625, 1.01171875, np.nan], "f4"))
    tensors.append(torch.from_numpy(arrays[-1]).bfloat16())
    tarry.export(lambda *xs: [x * x for x in xs], tensors, path, "cpu")
    for version in (1, 2, 3):
        for i, array in enumerate(arrays):
            with open(f"{i}.npy", "wb") as file:
                np.lib.format.write_array(file, np.asanyarray(array), (version, 0))
        command("tarry-run", path, *(f"--{way}put={i}.npy" for way in ("in", "out") for i in range(len(arrays))))
        expected = [x * x for x in tensors]
        assert_close(
            [read(f"{i}.npy") for i in range(len(arrays))], [*expected[:-1], expected[-1].float()], equal_nan=True
        )


def test_state_from_the_command_line(path, command):
    total = torch.zeros(2)
    tarry.export(lambda x, y: {"sum": total.add_(x - y), "y": y}, (total, total), path, "cpu")
    for name, value in {"x": 5, "y": 2, "start": 100}.items():
        np.save(name, np.full(2, value, "f4"))
    inputs = ("--input", "y=y.npy", "--input", "x.npy")
    command("tarry-run", path, *inputs, "--set", "total=start.npy", "--steps", "3", "--save", path)
    command("tarry-run", path, *inputs, "--output", "output.sum=sum.npy")
    command("tarry-run", path, "--steps", "0", "--get", "total=total.npy")
    assert (read("total.npy").tolist(), read("sum.npy").tolist()) == ([109, 109], [112, 112])


def test_mistakes_on_the_command_line(path, command):
    tarry.export(lambda x: -x, torch.zeros(2, 3), path, "cpu")
    good = np.zeros((2, 3), "f4")
    for name, array in {"x": good, "wide": good.T, "double": good.astype("f8"), "complex": good.astype("c8")}.items():
        np.save(name, array)
    np.savez("archive", good)
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    for arguments, message in {
        "--input wide.npy": "input 'x': expected f32[2, 3], but got f32[3, 2]",
        "--input double.npy": "input 'x': expected f32[2, 3], but got f64[2, 3]",
        "--input complex.npy": "cannot read 'complex.npy': its dtype '<c8' is none of",
        "--input short.npy": "it is truncated: its shape needs 24 bytes, and it has 23",
        "--input archive.npz": "it is an archive",
        "--input missing.npy": "cannot read 'missing.npy': No such file",
        "": "there is no --input for 'x'",
        "--input x.npy --input x.npy": "one too many; the model has 1 input: x",
        "--input x.npy --output logit=y.npy": "starts with an unknown name; the model has 1 output: output",
        "--input x.npy --get w=w.npy": "'w=w.npy' is not NAME=FILE for any state",
        "--input x.npy --output missing/y.npy": "cannot write 'missing/y.npy'",
    }.items():
        assert message in command("tarry-run", path, *arguments.split(), status=1)
    assert "the option --fast is unknown" in command("tarry-run", path, "--fast", status=2)


def sparse_npy(name, descr, shape, size):
    with open(name, "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
        file.truncate(file.tell() + size)


def test_huge_files_are_refused_unread(path, command):
    total = torch.zeros(2, 3)
    tarry.export(lambda x: total.add_(x), torch.zeros(2, 3), path, "cpu")
    sparse_npy("wide.npy", "<f4", (50_000, 50_000), 10**10)
    sparse_npy("long.npy", "<f4", (2, 3), 10**10)
    with open("header.npy", "wb") as file:
        file.write(b"\x93NUMPY\2\0\xff\xff\xff\xff")
        file.truncate(10**10)
    within_4_gb = ("sh", "-c", 'ulimit -v 4000000 && exec "$@"', "sh")
    for arguments, message in {
        "--input wide.npy": "input 'x': expected f32[2, 3], but got f32[50000, 50000]",
        "--set total=wide.npy": "state 'total': expected f32[2, 3], but got f32[50000, 50000]",
        "--input long.npy": "it is too long",
        "--input header.npy": "its header has 4294967295 bytes",
    }.items():
        assert message in command(*within_4_gb, "tarry-run", path, *arguments.split(), status=1)
    assert "it is not a .tarry file" in command(*within_4_gb, "tarry-run", "wide.npy", status=1)
    assert "at most 256 MiB" in command(*within_4_gb, "tarry", "compile", "wide.npy", status=1)


def test_files_that_cannot_be_loaded(path, command):
    good = (HERE / "version1.tarry").read_bytes()
    for content, message in {
        b"": "it is empty",
        b"PK\3\4": "it is not a .tarry file",
        good[:-1]: "it is truncated",
        good[:100] + bytes([good[100] ^ 1]) + good[101:]: "it is damaged",
        good[:8] + b"\3" + good[9:]: "it needs a newer tarry",
    }.items():
        path.write_bytes(content)
        with pytest.raises(RuntimeError, match=message):
            tarry.load(path)
        assert f"cannot read '{path}': {message}" in command("tarry-run", path, status=1)
    assert message in command("tarry", "inspect", path, status=1)


def test_a_write_that_fails_leaves_the_earlier_file(path):
    loaded = tarry.load(HERE / "version1.tarry")
    path.write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(RuntimeError, match="File too large"):
            loaded.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


def test_inspect(command):
    report = command("tarry", "inspect", HERE / "version1.tarry")
    for pattern in (
        r"Target: x86-64, 2 devices",
        r"Inputs:\n  images: f32\[64, 16, 4, 4\].*\n  labels: i64\[64\]",
        r"Outputs:\n  output\.0: f32\[\]",
        r"optimizer\.3\.bias\.momentum_buffer: f32\[32\].*updated by each run",
        r"Kernels:\n  \w+: \d",
        r"Memory plan:\n  device 0: .* of weights.* an arena of",
        r"convolution",
    ):
        assert re.search(pattern, report)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_mlir_text(command, encoding, newline):
    Path("graph.mlir").write_text(GRAPH, encoding, newline=newline)
    command("tarry", "compile", "graph.mlir")
    x, y = torch.randn(2, 2, 3)
    assert_close(tarry.load("graph.tarry")(x, y), ((x * y).sum(1), x.exp()))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tarry.map exp", "tarry.mop exp", "graph.mlir:5:13: custom op 'tarry.mop' is unknown"),
        ("i64: 1>", "i64: 2>", "graph.mlir:4:11: 'tarry.reduce' op must drop"),
        ("2x3xf32", "?x3xf32", "graph.mlir:2:17: 'tensor<?x3xf32>' is not a tensor of fixed sizes"),
        ("xf32", "xindex", "is not a tensor of fixed sizes, of i1"),
        ("tarry.map exp", "tarry.all_reduce add", "is not a primitive that a graph may start with"),
        (GRAPH, "", "graph.mlir: a graph is one func.func"),
    ],
)
def test_mistakes_in_mlir_text(command, old, new, message):
    Path("graph.mlir").write_text(GRAPH.replace(old, new))
    assert message in command("tarry", "compile", "graph.mlir", status=1)
    assert not Path("graph.tarry").exists()


def with_attribute(value, aliases=""):
    return aliases + GRAPH.replace("exp %x", f"exp %x {{note = {value}}}")


def chain_of_aliases(count, definition):
    aliases = "".join(f"#a{i + 1} = {definition.replace('LAST', f'#a{i}')}\n" for i in range(count))
    return with_attribute(f"#a{count}", "#a0 = 1\n" + aliases)


DEPTH = 20_000
TOO_DEEP = {
    "modules": "module {" * DEPTH + "}" * DEPTH,
    "regions": '"builtin.module"() ({' * DEPTH,
    "brackets in strings": 'module attributes {a.b = "\\"}"} { // }\r' * DEPTH,
    "arrays": with_attribute("[" * DEPTH + "]" * DEPTH),
    "types": with_attribute("tuple<() -> i1, " * DEPTH + "i1" + ">" * DEPTH),
    "negations": with_attribute(f"affine_map<(i) -> ({'- ' * DEPTH}i)>"),
    "divisions": with_attribute(f"affine_set<(i)[n] : (i >= 0, i <= 9, i{' floordiv n' * DEPTH} == 0)>"),
    "aliases": chain_of_aliases(DEPTH, "[LAST]"),
    "results": with_attribute(f"!t{DEPTH}", "!t0 = i1\n" + "".join(f"!t{i + 1} = () -> !t{i}\n" for i in range(DEPTH))),
}


@pytest.mark.parametrize("kind", TOO_DEEP)
def test_deep_nesting_is_refused(command, kind):
    Path("graph.mlir").write_text(TOO_DEEP[kind], newline="")
    for program in (["tarry", "compile"], ["tarry-opt"]):
        error = command(*program, "graph.mlir", status=1)
        assert re.search(r"graph\.mlir:\d+:\d+: the text is nested more than 100 levels deep", error)


def test_aliases_may_not_double_for_ever(command):
    Path("graph.mlir").write_text(chain_of_aliases(60, "[LAST, LAST]"))
    assert "stands for more than 1000000 tokens" in command("tarry-opt", "graph.mlir", status=1)


def test_nesting_within_the_limit_is_accepted(command):
    numbers, sets = ", ".join(["-1"] * 500), ", ".join(["affine_set<(i) : (i - 1 >= 0, i <= 9)>"] * 500)
    text = with_attribute(f'[{"[" * 95}{"]" * 95}, "{"(" * 500}", {numbers}, {sets}]', f"// {'{' * 500}\n")
    Path("graph.mlir").write_text(text)
    command("tarry", "compile", "graph.mlir")
    assert "tarry.map exp" in command("tarry-opt", "graph.mlir")
