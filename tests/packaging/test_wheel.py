"""The wheel, installed away from the checkout and run with none of the variables that ./dev sets."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import numpy
import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
TOOLS = Path(sys.prefix, "bin")
HANG_SECONDS = 3600
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
SQUARES = """func.func @main(%x: tensor<2x3xf32>) -> tensor<2xf32> {
  %dead = tarry.map exp %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %0 = tarry.map mul %x, %x : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = tarry.reduce add %0 {dims = array<i64: 1>} : (tensor<2x3xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}"""


class Installation:
    """A virtual environment that holds tarry."""

    def __init__(self, prefix, home):
        self.prefix, self.home = prefix, home
        (self.package,) = prefix.resolve().glob("lib/python3.??/site-packages/tarry")

    def attempt(self, *command, stdin="", **variables):
        variables = {
            "PATH": f"{self.prefix}/bin:{os.defpath}",
            "HOME": str(self.home),
            "OMP_NUM_THREADS": "1",
            "TARRY_MESH_TIMEOUT": str(HANG_SECONDS),
            **variables,
        }
        options = {"capture_output": True, "text": True, "timeout": HANG_SECONDS}
        return subprocess.run(command, cwd=self.home, env=variables, input=stdin, **options)

    def run(self, *command, **options):
        result = self.attempt(*command, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def compile(self, compiler, source, *flags, runtime=False):
        found = shlex.split(self.run("tarry", "flags", *(["--runtime"] if runtime else [])))
        program = self.home / Path(source).stem
        self.run(TOOLS / f"x86_64-conda-linux-gnu-{compiler}", *STRICT, *flags, ROOT / source, *found, "-o", program)
        return program

    def use_beside_neighbours(self, *flags):
        """Returns the libraries that were loaded."""
        script = HERE / "neighbours_in_one_process.py"
        variables = {"CPU_NUM_DEVICES": "1", "TARRY_SHARDING": "always", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
        output = self.run("tarry", "launch", "-n", "2", script, *flags, **variables)
        return {Path(path) for line in re.findall("loaded: (.*)", output) for path in line.split()}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The installed wheel. It uses the environment's PyTorch, which is PyPI's."""
    home = tmp_path_factory.mktemp("wheel")
    subprocess.run([ROOT / "dev", "wheel", "--out", home], check=True)
    (wheel,) = home.glob("*.whl")
    assert wheel.stat().st_size < 100 * 10**6, "PyPI would refuse it"
    venv.create(home / "venv", system_site_packages=True, symlinks=True)
    install = [home / "venv/bin/python", "-I", "-m", "pip", "install", "--quiet", "--no-index", wheel]
    subprocess.run(install, check=True)
    yield Installation(home / "venv", home)
    shutil.rmtree(home)


def is_shim(file):
    return file.name.startswith("libtarry_torch")


def symbols(which, *files):
    listing = subprocess.check_output([TOOLS / "x86_64-conda-linux-gnu-nm", "-D", which, *files], text=True)
    return set(re.findall(r"^[ \w]{16} [^A] ([^@\s]+)", listing, re.MULTILINE))


def test_no_library_exports_a_name_that_another_could_have(installed):
    libraries = [file for file in installed.package.glob("lib/*.so*") if not is_shim(file)]
    assert all("tarry" in file.name for file in libraries)
    exported = symbols("--defined-only", *libraries)
    assert {"tarry_record", "dnnl_primitive_execute.tarry", "grpc_init.tarry", "_Znwm.tarry"} <= exported
    assert not [name for name in exported if not name.startswith("tarry_") and not name.endswith(".tarry")]


def test_every_binary_needs_only_the_c_library_of_the_host(installed):
    binaries = [*installed.package.glob("lib/libtarry*.so"), *installed.package.glob("bin/*")]
    listing = installed.run("ldd", "-r", *(file for file in binaries if not is_shim(file)))
    assert "not found" not in listing and "undefined symbol" not in listing
    outside = {name for name, path in re.findall(r"(\S+) => (\S+)", listing) if str(installed.package) not in path}
    assert {name.partition(".")[0] for name in outside} <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt"}


def test_the_licences_come_with_it(installed):
    (directory,) = installed.package.parent.glob("tarry-*.dist-info/licenses")
    notice = (directory / "NOTICE").read_text()
    expected = {
        "llvmdev": "LLVM Exceptions",
        "libgrpc": "Apache License",
        "libstdcxx": "GNU GENERAL PUBLIC LICENSE",
        "nvidia-nvtx": "Apache License",
        "nvidia-nvvm": "libdevice.10.bc",
        "onednn": "Intel",
        "openssl": "Apache License",
    }
    for name, words in expected.items():
        assert f"\n{name} " in notice
        assert any(words in file.read_text() for file in (directory / name).rglob("*") if file.is_file())
    assert (directory / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_it_shares_a_process_with_triton(installed):
    loaded = installed.use_beside_neighbours()
    ours = {path for path in loaded if re.match("lib(tarry|absl|dnnl|grpc|protobuf)", path.name)}
    assert {path.parent for path in ours} == {installed.package / "lib"}
    assert {"libtarry_mesh.so", "libtriton.so"} <= {path.name for path in loaded}
    assert len(list(filter(is_shim, ours))) == 1


@pytest.mark.parametrize("newest", [False, True], ids=["oldest", "newest"])
def test_it_needs_no_compiler_for_either_release_of_pytorch(installed, monkeypatch, newest):
    monkeypatch.syspath_prepend(ROOT / "tools")
    import newest_torch

    variables = {"PYTHONPATH": str(newest_torch.DIRECTORY)} if newest else {}
    report = installed.run("tarry", "doctor", f"--timeout={HANG_SECONDS}", "kernel", CXX="false", **variables)
    release = re.search(r"PyTorch ([\d.]+)\S* in ", report)[1]
    assert (release == newest_torch.RELEASE) == newest
    assert f"its shim is {installed.package}/lib/libtarry_torch-{release}.so" in report
    assert re.search(rf"built for PyTorch [\d.]+ and {newest_torch.RELEASE};", report)


def train_the_example(installation, *arguments):
    output = installation.run("python", ROOT / "examples/train_mnist.py", *arguments)
    assert "'fallbacks': {}" in output
    return float(re.search(r"test accuracy: (.*)%", output)[1])


def test_it_trains_the_example(installed):
    assert train_the_example(installed, "--epochs=1") > 85


def test_a_cpp_program_computes_on_two_devices(installed):
    program = installed.compile("g++", "examples/embedding/regression.cc", "-std=c++17")
    output = installed.run(program, CPU_NUM_DEVICES="2", TARRY_SHARDING="always")
    report = dict(line.split(": ") for line in output.splitlines())
    assert report["devices"] == "cpu:0 cpu:1" and int(report["collectives"]) >= 100
    assert [float(word) for word in f"{report['weights']} {report['bias']}".split()] == [2, -3, 0.5, 4]
    refused = installed.attempt(program, CPU_NUM_DEVICES="many")
    assert refused.returncode == 1 and "CPU_NUM_DEVICES must be" in refused.stderr


def test_a_c_program_and_tarry_run_run_a_file(installed):
    (installed.home / "squares.mlir").write_text(SQUARES)
    installed.run("tarry", "compile", "squares.mlir")
    program = installed.compile("gcc", "examples/embedding/run_model.c", "-std=c99", runtime=True)
    assert "libtarry.so" not in installed.run("ldd", program)
    output = installed.run(program, "squares.tarry", stdin="1 2 3 4 5 6")
    assert output.partition(": ")[2].split() == ["14", "77"]
    refused = installed.attempt(program, "squares.mlir")
    assert refused.returncode == 1 and "squares.mlir" in refused.stderr

    numpy.save(installed.home / "x.npy", numpy.arange(6, dtype="float32").reshape(2, 3))
    installed.run("tarry-run", "squares.tarry", "--input", "x.npy", "--output", "y.npy")
    assert numpy.load(installed.home / "y.npy").tolist() == [5, 50]


def test_tarry_opt_runs_a_pass(installed):
    assert "map exp" in installed.run("tarry-opt", stdin=SQUARES)
    simplified = installed.run("tarry-opt", "--simplify", stdin=SQUARES)
    assert "map mul" in simplified and "map exp" not in simplified


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="a source distribution is made from a git checkout")
def test_the_source_distribution_holds_the_source_alone(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "tools")
    import build_backend

    with tarfile.open(tmp_path / build_backend.build_sdist(str(tmp_path))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"PKG-INFO", "pyproject.toml", "dev", ".bazelrc", "frontend/api/api.h", "LICENSE"} <= names
    assert not [name for name in names if name.startswith((".git/", ".build", "dist/")) or name.endswith(".pyc")]


@pytest.mark.slow
def test_pip_installs_the_last_commit_beside_the_newest_pytorch(tmp_path):
    """Downloads some GB, unless TARRY_TEST_VENV names a virtual environment with the PyTorch and Python to try."""
    prefix = Path(os.environ.get("TARRY_TEST_VENV") or tmp_path / "venv")
    if not prefix.exists():
        venv.create(prefix, with_pip=True)
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_PRELOAD")}
    for arguments in (["uninstall", "--yes", "tarry"], ["install", f"git+file://{ROOT}", "grpcio", "mlxtend", "tqdm"]):
        subprocess.run([prefix / "bin/python", "-m", "pip", "--quiet", *arguments], env=variables, check=True)
    clean = Installation(prefix, tmp_path)

    # Both processes find no shim, unless this is one of the wheel's own releases.
    loaded = clean.use_beside_neighbours("--grpcio")
    assert any(path.name.startswith("cygrpc") for path in loaded)
    assert len([path for path in loaded if is_shim(path)]) == 1
    assert not [path for path in loaded if path.is_relative_to(ROOT)]
    assert train_the_example(clean) > 96
    assert "No check failed" in clean.run("tarry", "doctor", f"--timeout={HANG_SECONDS}")
