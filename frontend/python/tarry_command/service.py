"""`tarry mesh` and `tarry status`, whose work is in mesh/client/library.cc."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import os
import signal
import sys
from typing import Any

import tarry_common


def add_commands(commands: Any) -> None:
    mesh = commands.add_parser("mesh", help="serve one job's mesh, in the place of its process 0")
    mesh.add_argument("address", nargs="?", metavar="HOST:PORT", help="where to listen (default: $TARRY_MESH)")
    mesh.set_defaults(run=_serve)
    status = commands.add_parser("status", help="list a job's processes, with their devices and progress")
    status.add_argument("address", nargs="?", metavar="HOST:PORT", help="default: $TARRY_MESH, or your latest job's")
    status.set_defaults(run=_print_status)


def _call(function: str, address: str | None) -> int:
    if not address:
        sys.exit("tarry: give the mesh's address as HOST:PORT, or set TARRY_MESH")
    # Python's handler would defer SIGINT until the native call returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return ctypes.CDLL(tarry_common.library("frontend/libtarry_mesh.so"))[function](os.fsencode(address))


def _serve(options: argparse.Namespace) -> int:
    return _call("tarry_mesh_serve", options.address or os.environ.get("TARRY_MESH"))


def _print_status(options: argparse.Namespace) -> int:
    address = options.address or os.environ.get("TARRY_MESH")
    with contextlib.suppress(OSError):
        address = address or tarry_common.latest_mesh().read_text()
    return _call("tarry_mesh_print_status", address)
