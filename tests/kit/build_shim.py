"""Rebuilds the kit's PyTorch shim for the PyTorch installed here, with the C++20 compiler $CXX (default: c++)."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

KIT = Path(__file__).resolve().parent
LIB = KIT / "tarry/lib"


def main() -> None:
    installed = distribution("torch")
    torch = installed.locate_file("torch")
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden"]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:

        def compile_one(source: Path) -> str:
            output = f"{scratch}/{source.stem}.o"
            includes = [f"-I{KIT}/src", f"-isystem{torch}/include"]
            subprocess.run([*compiler, *includes, "-c", str(source), "-o", output], check=True)
            return output

        objects = list(pool.map(compile_one, sorted(KIT.glob("src/frontend/torch/*.cc"))))
        libraries = [f"{LIB}/libtarry.so", f"-L{torch}/lib", "-ltorch_cpu", "-lc10"]
        subprocess.run([*compiler, "-shared", *objects, *libraries, "-o", f"{LIB}/libtarry_torch.so"], check=True)
    (LIB / "torch_version").write_text(installed.version)


if __name__ == "__main__":
    main()
