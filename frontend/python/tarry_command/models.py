"""`tarry compile` and `tarry inspect`. Only a `torch.export` file makes them load PyTorch."""

from __future__ import annotations

import argparse
import codecs
import ctypes
import linecache
import os
import re
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import tarry_common

_MAX_TEXT_BYTES = 256 << 20


def add_commands(commands: Any) -> None:
    compiler = commands.add_parser("compile", help="compile a torch.export file, or MLIR text, into a .tarry file")
    compiler.add_argument("source", type=Path, help="a .pt2 file, or a function in tarry's dialect")
    compiler.add_argument("-o", "--output", type=Path, help="default: the source's name, ending in .tarry")
    compiler.add_argument("--target", default="host", help="such as x86-64-v3 or cuda:sm_90 (default: this machine)")
    compiler.add_argument("--devices", type=int, default=1, choices=range(1, 257), metavar="N", help="default: 1")
    compiler.set_defaults(run=_compile)
    inspector = commands.add_parser("inspect", help="print a .tarry file's signature, target, kernels and memory plan")
    inspector.add_argument("model", type=Path)
    inspector.set_defaults(run=_inspect)


def _call(name: str, *arguments: Any) -> None:
    """Calls a function of frontend/api/export_api.h, and exits if it fails."""
    # Python's handler would defer SIGINT until the native call returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    core = ctypes.CDLL(tarry_common.library("frontend/libtarry.so"))
    function = core[name]
    function.restype, core.tarry_status_message.restype = ctypes.c_void_p, ctypes.c_char_p
    if status := function(*arguments):
        sys.exit(f"tarry: {core.tarry_status_message(ctypes.c_void_p(status)).decode(errors='replace')}")


def _source_line(module: Any, place: re.Match[str]) -> str:
    """For a line of the code that PyTorch generates from a program, the user's line that it came from."""
    name = re.match(r"\s*(\w*)", linecache.getline(place[1], int(place[2])))
    traces = [node.meta.get("stack_trace") or "" for node in module.graph.nodes if name and node.name == name[1]]
    frames = re.findall(r'File "(.*)", line (\d+)', "".join(traces))
    own = [frame for frame in frames if "/torch/" not in frame[0]]
    return ":".join((own or frames)[-1]) if frames else place[0]


def _compile_program(source: Path, output: Path, target: str, devices: int) -> None:
    import torch
    from tarry._export import capture, exporter

    try:
        with source.open("rb") as file:
            program = torch.export.load(file)
    except Exception as error:
        sys.exit(f"tarry: cannot read '{source}' as a file of torch.export.save: {error}")
    if program.example_inputs is None:
        sys.exit(f"tarry: '{source}' was saved without example inputs, which give the sizes to compile for")
    module = program.module()
    try:
        exporter.export_program(program, module, capture.Destination(output, target, devices))
    except (RuntimeError, TypeError) as error:
        sys.exit("tarry: " + re.sub(r"(<eval_with_key>[^:]*):(\d+)", partial(_source_line, module), str(error)))


def _read_text(file: BinaryIO, source: Path) -> bytes:
    """Refuses a file that is too large without reading it, unless it is a pipe."""
    if os.fstat(file.fileno()).st_size <= _MAX_TEXT_BYTES and len(text := file.read(_MAX_TEXT_BYTES)) < _MAX_TEXT_BYTES:
        return text
    sys.exit(f"tarry: '{source}' is no file of torch.export.save, and MLIR text may have at most 256 MiB")


def _compile(options: argparse.Namespace) -> int:
    source: Path = options.source
    try:
        with source.open("rb") as file:
            content = file.read(4)
            is_archive = content == b"PK\3\4"
            if not is_archive:
                content += _read_text(file, source)
        output = options.output or source.with_suffix(".tarry")
        if output.exists() and output.samefile(source):
            sys.exit(f"tarry: compiling would overwrite '{source}'; name another file with -o")
    except OSError as error:
        sys.exit(f"tarry: cannot read '{source}': {error.strerror}")
    if is_archive:
        _compile_program(source, output, options.target, options.devices)
        return 0
    if source.suffix == ".pt2" or content.startswith(b"\x89TARRY"):
        sys.exit(f"tarry: '{source}' is neither a file of torch.export.save nor MLIR text")
    # Only comments and messages can be other than ASCII.
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace").encode()
    settings = tarry_common.ExportOptions(options.target.encode(errors="replace"), options.devices)
    size = ctypes.c_int64(len(text))
    _call("tarry_export_text", text, size, os.fsencode(source), ctypes.byref(settings), os.fsencode(output))
    return 0


def _inspect(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    text = ctypes.c_char_p()
    _call("tarry_inspect", os.fsencode(options.model), ctypes.byref(text))
    sys.stdout.buffer.write(text.value or b"")
    return 0
