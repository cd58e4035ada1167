"""`python -m tarry.xla script.py [ARGUMENTS]`, or `python -m tarry.xla -m module [ARGUMENTS]`."""

import os
import runpy
import sys
from pathlib import Path


def main(arguments: list[str]) -> None:
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit("usage: python -m tarry.xla (SCRIPT | -m MODULE) [ARGUMENTS]")
    if not is_module:
        if not os.path.exists(sys.argv[0]):
            sys.exit(f"tarry.xla: there is no script {sys.argv[0]}")
        sys.path[: not getattr(sys.flags, "safe_path", False)] = [os.path.dirname(os.path.realpath(sys.argv[0]))]

    # With `torch_xla` on PYTHONPATH, the processes that the script starts find it too.
    directory = str(Path(__file__).parent / "path")
    sys.path.insert(1, directory)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [directory, os.environ.get("PYTHONPATH")]))
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


main(sys.argv[1:])
