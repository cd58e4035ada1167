"""`tarry run` runs a program as Python would, and tarry says when it was asked for in vain."""

import os
import signal
import subprocess
import sys

import pytest

NOTICE = "but it ran nothing"


@pytest.fixture
def run(tmp_path):
    def run(*arguments, script="", **variables):
        (tmp_path / "train.py").write_text(script)
        inherited = {name: value for name, value in os.environ.items() if not name.endswith("PU_NUM_DEVICES")}
        command = [sys.executable, "-c", "import sys, tarry_command; sys.exit(tarry_command.main())", "run", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=inherited | variables, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"], ["-u", "train.py"], ["python", "train.py"]])
def test_a_program_sees_what_python_would_give_it(run, tmp_path, program):
    script = "import os, sys; print(__name__, sys.argv[1:], sys.path[0], os.environ['TARRY_AS_CUDA']); sys.exit(7)"
    result = run(*program, "--help", "--", "-m", script=script)
    assert (result.returncode, result.stdout) == (7, f"__main__ ['--help', '--', '-m'] {tmp_path} 1\n")


@pytest.mark.parametrize(
    "text", ["#!/elsewhere/bin/python3\nimport os; print(os.environ['TARRY_RUN'])", "#!/bin/sh\necho $TARRY_RUN"]
)
def test_a_program_gets_this_python_or_else_its_own_interpreter(run, tmp_path, text):
    (tmp_path / "launcher").write_text(text)
    (tmp_path / "launcher").chmod(0o755)
    assert run("./launcher").stdout == "1\n"


@pytest.mark.parametrize(("setting", "shown"), [("True", True), ("false", False), ("no/such/folder", True)])
def test_the_report_is_asked_for_in_any_words_and_never_lost(run, tmp_path, setting, shown):
    result = run(f"--explain={setting}", "train.py", script="import torch; torch.ones(2).cuda().sum().item()")
    assert ("Nothing fell back" in result.stderr) == shown and [file.name for file in tmp_path.iterdir()] == [
        "train.py"
    ]


def test_a_signal_ends_the_command(run):
    assert run("train.py", script="import os; os.kill(os.getpid(), 15)").returncode == -signal.SIGTERM


@pytest.mark.parametrize(("arguments", "message"), [([], "name a script"), (["lost.py"], "no script lost.py")])
def test_a_bad_command_is_explained(run, arguments, message):
    result = run(*arguments)
    assert result.returncode == 2 and message in result.stderr


def test_the_report_needs_no_edit(run):
    result = run("--explain", "train.py", script="import torch\nfor _ in range(5): torch.ones(2).cuda().sum().item()")
    assert result.stderr.startswith("Worth mending") and "train.py:2: for _ in" in result.stderr


def test_cuda_means_tarry(run):
    result = run("train.py", script="import torch; print(torch.ones(2).cuda().device, torch.cuda.is_available())")
    assert result.stdout == "tarry:0 True\n" and NOTICE not in result.stderr


def test_a_program_that_stays_on_the_cpu_is_told_once(run):
    script = "import sys, torch; print('tarry' in sys.modules, *torch.utils.data.DataLoader([1], num_workers=1))"
    result = run("train.py", script=script, TARRY_AS_CUDA="0")
    assert result.stdout == "True tensor([1])\n" and result.stderr.count(NOTICE) == 1


def test_turning_the_stand_in_off_asks_for_nothing():
    variables = {name: value for name, value in os.environ.items() if not name.endswith("PU_NUM_DEVICES")}
    command = [sys.executable, "-c", "import tarry"]
    result = subprocess.run(command, env=variables | {"TARRY_AS_CUDA": "off"}, capture_output=True, text=True)
    assert result.returncode == 0 and NOTICE not in result.stderr


def test_a_parent_of_ranks_is_not_told(run):
    result = run("train.py", script="import torch; torch.multiprocessing.start_processes(print, start_method='fork')")
    assert result.stdout == "0\n" and NOTICE not in result.stderr
