"""Builds what is stale, then does one thing. Run it as ./dev."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from workspace import PACKAGE, ROOT, SIMULATOR, bazel, build, environment

SCRIPTS = {"demo": "examples/train_mnist.py", "bench": "benchmarks/speed.py"}
# The flags with which `bench` runs another benchmark: its script, and the arguments that stand for the flag.
BENCHMARKS = {
    "--sweep": ["sweep.py"],
    "--serving": ["serving/serving.py"],
    "--two-devices": ["devices.py", "--two-devices"],
    "--ddp": ["two_processes.py"],
    "--counts": ["counts.py"],
}


def run(command: Sequence[str], sim_gpus: int = 0, cuda_libraries: bool = True, newest: bool = False) -> NoReturn:
    build(PACKAGE, *([SIMULATOR] if sim_gpus else []))
    variables = environment(sim_gpus, cuda_libraries)
    if newest:
        import newest_torch

        newest_torch.install()
        build(newest_torch.SHIM)
        variables |= newest_torch.variables()
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), variables)
    except OSError as error:
        sys.exit(f"dev: cannot run {command[0]}: {error.strerror}")


def add_sim_gpus(parser: argparse.ArgumentParser) -> None:
    def count(text: str) -> int:
        if not text.isdecimal():
            raise argparse.ArgumentTypeError(f"needs a number of GPUs, not '{text}'")
        return int(text)

    parser.add_argument("--sim-gpus", type=count, default=0, metavar="N", help="on N simulated GPUs")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev", description=__doc__)
    commands = parser.add_subparsers(dest="name", required=True)
    for name, script in SCRIPTS.items():
        commands.add_parser(name, help=f"run {script} with the arguments that follow; also --sim-gpus N")
    commands.add_parser(
        "test", help="run the tests, or given //targets and pytest arguments; also --all, --newest-torch, --sanitize"
    )
    commands.add_parser("bundle", help="write the archive that tests a real GPU")
    commands.add_parser("bazel", help="run Bazel in the environment")

    packer = commands.add_parser("wheel", help="build the wheel")
    packer.add_argument("--out", type=Path, default=ROOT / "dist", metavar="DIR", help="where to (default: dist)")

    linter = commands.add_parser("lint", help="check format, style and types")
    linter.add_argument("--fix", action="store_true", help="apply what the formatters and ruff can mend")
    linter.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or directories (default: all)")

    runner = commands.add_parser("run", help="run a command with tarry importable")
    add_sim_gpus(runner)
    runner.add_argument("--no-cuda-libraries", action="store_true", help="simulate neither cuBLASLt nor cuDNN")
    runner.add_argument("--newest-torch", action="store_true", help="with the newest release of PyTorch")
    runner.add_argument("command", nargs=argparse.REMAINDER)

    args = parser.parse_args()
    if args.name == "run":
        args.command = args.command[args.command[:1] == ["--"] :]
        if not args.command:
            runner.error("name a command to run")
        if args.no_cuda_libraries and not args.sim_gpus:
            runner.error("--no-cuda-libraries needs --sim-gpus")
    return args


def main() -> int:
    # Modules are imported where they are needed, since `run` has to start quickly.
    match sys.argv[1:]:
        case ["bazel", command, *arguments]:
            return bazel(command, *arguments).returncode
        case ["bazel"]:
            return bazel("help").returncode
        case ["bench", *arguments] if flag := next(filter(BENCHMARKS.__contains__, arguments), None):
            arguments.remove(flag)
            script, *flags = BENCHMARKS[flag]
            run([sys.executable, str(ROOT / "benchmarks" / script), *flags, *arguments], int(flag == "--counts"))
        case [name, *arguments] if name in SCRIPTS:
            own = argparse.ArgumentParser(f"./dev {name}", add_help=False, allow_abbrev=False)
            add_sim_gpus(own)
            args, arguments = own.parse_known_args(arguments)
            run([sys.executable, str(ROOT / SCRIPTS[name]), *arguments], args.sim_gpus)
        case ["test", *arguments]:
            import run_tests

            return run_tests.main(arguments)

    args = parse()
    if args.name == "lint":
        import lint

        return lint.main(args.paths, args.fix)
    if args.name == "wheel":
        import make_wheel

        make_wheel.main(args.out)
        return 0
    if args.name == "bundle":
        import bundle

        bundle.main()
        return 0
    run(args.command, args.sim_gpus, not args.no_cuda_libraries, args.newest_torch)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
