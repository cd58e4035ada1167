"""Runs the conformance suite inside the kit's library. Takes GoogleTest's flags."""

import ctypes
import os
import sys
from pathlib import Path

import torch  # noqa: F401  Loads cuBLASLt, cuDNN and NCCL from where only PyTorch would look.

library = ctypes.CDLL(str(Path(__file__).parent / "tarry/lib/libtarry.so"))
arguments = (ctypes.c_char_p * (len(sys.argv) + 1))(*map(os.fsencode, sys.argv))
sys.exit(library.tarry_conformance_main(len(sys.argv), arguments))
