"""Runs functions as the processes of a mesh. They fork from a server that has imported tarry, which saves seconds."""

import atexit
import contextlib
import multiprocessing
import os
import random
import socket
import subprocess
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy
import pytest
import torch

ROOT = Path(__file__).parents[3]
# A timeout that only a hang reaches, even on a busy machine.
HANG_SECONDS = 600

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch", "torch._dynamo", "tarry"])


@dataclass
class Outcome:
    value: object = None
    error: str = ""


@contextlib.contextmanager
def free_address():
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reservation.getsockname()[1]}"


def environment(home, cpus=1, gpus=0, **more):
    """The variables for a process that must not use the user's home or devices."""
    variables = {name: value for name, value in os.environ.items() if not name.endswith("PU_NUM_DEVICES")}
    variables |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), "TARRY_SHARDING": "always", "OMP_NUM_THREADS": "1"}
    variables |= {"TARRY_MESH_TIMEOUT": str(HANG_SECONDS)}
    if gpus:
        variables["GPU_NUM_DEVICES"] = variables["SIM_GPU_COUNT"] = str(gpus)
        variables["TARRY_CUDA_LIBRARY_DIR"] = str(ROOT / ".build/bin/tests/simgpu")
    else:
        variables["CPU_NUM_DEVICES"] = str(cpus)
    return variables | {name: str(value) for name, value in more.items()}


def _member(program, arguments, variables, namespace, path):
    import tarry

    os.environ.clear()
    os.environ.update(variables)
    if namespace:
        os.setns(os.open(f"/run/netns/{namespace}", os.O_RDONLY))
    torch.set_num_threads(1)
    # Seed each process differently, as fresh processes are.
    torch.seed(), random.seed(), numpy.random.seed()
    outcome = Outcome()
    try:
        tarry._distributed.membership.join()
        outcome.value = program(*arguments)
    except Exception as error:
        outcome.error, sys.last_value = traceback.format_exc(), error
    torch.save(outcome, path)
    atexit._run_exitfuncs()


class Job(contextlib.ExitStack):
    def __init__(self, directory, count=2, **options):
        super().__init__()
        self.directory, self.count, self.processes = directory, count, []
        self.variables = environment(directory, **options)
        self.variables.setdefault("TARRY_MESH", self.enter_context(free_address()))

    def start(self, index, program, *arguments, namespace=None, **variables):
        variables = self.variables | {"TARRY_NUM_PROCESSES": self.count, "TARRY_PROCESS_INDEX": index} | variables
        variables = {name: str(value) for name, value in variables.items()}
        path = self.directory / f"outcome-{time.monotonic_ns()}"
        process = _context.Process(target=_member, args=(program, arguments, variables, namespace, path))
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        self.processes.append((process, path))
        return process

    def start_all(self, program, *arguments):
        for index in range(self.count):
            self.start(index, program, *arguments)

    def outcome(self, number):
        """The outcome of the nth process started, or None if it was killed."""
        process, path = self.processes[number]
        process.join(HANG_SECONDS)
        assert process.exitcode is not None, "a hang"
        if not path.exists():
            return None
        outcome = torch.load(path, weights_only=False)
        assert process.exitcode == 0, outcome.error
        return outcome

    def values(self):
        """What the processes returned, none of which may have failed."""
        outcomes = [self.outcome(number) for number in range(len(self.processes))]
        assert all(outcomes), "a crash"
        assert not any(outcome.error for outcome in outcomes), "\n".join(outcome.error for outcome in outcomes)
        return [outcome.value for outcome in outcomes]


def run(directory, program, *arguments, **options):
    with Job(directory, **options) as job:
        job.start_all(program, *arguments)
        return job.values()


def init_group(directory, backend="tarry"):
    """Begins per-rank mode."""
    import tarry

    rank, size = tarry.process_index(), tarry.process_count()
    torch.distributed.init_process_group(backend, f"file://{directory}/store", rank=rank, world_size=size)


def torchrun(count):
    """The start of a command line. torchrun finds a free port on loopback by itself."""
    places = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return ["torchrun", f"--nproc-per-node={count}", *places]


def command(directory, *arguments, **options):
    variables = environment(directory, **options)
    return subprocess.run(arguments, env=variables, capture_output=True, text=True, timeout=3 * HANG_SECONDS)


def output(directory, *arguments, **options):
    result = command(directory, *arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def is_gone(pid):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.02)
    return False


def wait_for(path):
    deadline = time.monotonic() + HANG_SECONDS
    while not path.exists():
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.02)


def ip(command):
    subprocess.run(["ip", *command.split()], check=True, capture_output=True)


@contextlib.contextmanager
def hosts(count):
    """Network namespaces at 10.0.0.1 and on, joined by a bridge in one more."""
    names = [f"tarry-{os.getpid()}-{number}" for number in range(count + 1)]
    *members, switch = names
    with contextlib.ExitStack() as stack:
        try:
            for name in names:
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
            ip(f"-n {switch} link add name bridge up type bridge")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"making network namespaces takes root and iproute2: {error}")
        for number, name in enumerate(members):
            ip(f"-n {switch} link add name port{number} master bridge up type veth peer name wire netns {name}")
            ip(f"-n {name} address add 10.0.0.{number + 1}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield members, switch
