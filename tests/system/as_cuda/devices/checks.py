"""Checks of a program that says "cuda" wherever a device goes. They hold on CPU devices and on GPUs.

    TARRY_AS_CUDA=1 python checks.py [CHECK ...]

It prints a line for each check. Those that need PyTorch's own CUDA kernels run only where it sees a GPU.
"""

import sys
import warnings

import case_runner
import program_checks
import real_gpu_checks
import tensor_checks
from device_assertions import has_real_gpu

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Many of these spellings are deprecated.
    checks = case_runner.cases_in(tensor_checks) | case_runner.cases_in(program_checks)
    if has_real_gpu():
        checks |= case_runner.cases_in(real_gpu_checks)
    sys.exit(case_runner.run(checks, sys.argv[1:]))
