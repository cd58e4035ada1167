"""Signals, child processes, exit and the environment: each test is a script in a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def run(tmp_path):
    def run_script(script, **variables):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(script))
        inherited = {
            name: value for name, value in os.environ.items() if not name.endswith(("_DEVICES", "LIBRARY_DIR"))
        }
        command = [sys.executable, path]
        return subprocess.run(command, env=inherited | variables, capture_output=True, text=True, timeout=300)

    return run_script


def test_ctrl_c_interrupts_a_wait_and_exit_does_not_wait_for_the_work(run):
    result = run("""
        import os, signal, threading, torch
        assert not hasattr(torch, "tarry"), "nothing asked for the autoload"
        import tarry

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
        points = torch.rand(3_000_000, device="tarry")
        tarry.sync(wait=True)
        hours_of_work = (points[:, None] - points).exp().sum()
        tarry.sync()
        # The timer runs only if the wait has released the interpreter's lock.
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            hours_of_work.item()
        except KeyboardInterrupt:
            print("interrupted")
        raise SystemExit(3)
    """)
    assert (result.returncode, result.stdout) == (3, "interrupted\n"), result.stderr


def test_an_uncaught_exception_does_not_wait_for_the_work_nor_does_a_query(run):
    result = run("""
        import torch, tarry

        points = torch.rand(3_000_000, device="tarry")
        tarry.sync(wait=True)
        stream = torch.tarry.current_stream()
        before = stream.record_event()
        hours_of_work = (points[:, None] - points).exp().sum()
        print(stream.record_event().query(), stream.query(), before.query())
        raise ValueError("a typo")
    """)
    assert (result.returncode, result.stdout) == (1, "False False True\n"), result.stderr
    assert result.stderr.endswith("ValueError: a typo\n")


def test_daemon_threads_may_be_using_the_device_at_exit(run):
    result = run("""
        import itertools, threading, torch, tarry

        x, model = torch.ones(8, 8).to("tarry"), torch.nn.Linear(8, 2).to("tarry")
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        ranks = itertools.cycle(range(1, 40))
        started = threading.Barrier(5)

        def repeat(work):
            work()
            started.wait()
            while True:
                work()

        for work in (
            lambda: (x @ x).sum().item(),
            lambda: x + 1,
            lambda: (model(x).sum().backward(), optimizer.step()),
            lambda: torch.ones([1] * next(ranks), device="tarry").softmax(0),  # Each rank is lowered anew.
        ):
            threading.Thread(target=repeat, args=[work], daemon=True).start()
        started.wait()
        raise SystemExit(3)
    """)
    assert (result.returncode, result.stderr) == (3, "")


def test_uploads_count_against_the_limit_and_a_stream_of_them_fits(run):
    script = """
        import torch, tarry

        batch, held = torch.ones(1 << 20), []
        try:
            while len(held) < 100:
                held.append(batch.to("tarry"))
        except torch.OutOfMemoryError as error:
            print(len(held), error.completed_steps, held[-1][:2].tolist())
        held.clear()
        print(sum(batch.to("tarry").max() for _ in range(100)).item())
    """
    result = run(script, TARRY_MEMORY_LIMIT="30 MiB", CPU_NUM_DEVICES="1")
    assert result.stdout == "7 0 [1.0, 1.0]\n100.0\n", result.stderr


def test_workers_load_data_and_the_interpreter_exits_with_work_pending(run):
    result = run("""
        import os, torch, tarry
        from torch.utils.data import DataLoader

        if __name__ == "__main__":
            total = torch.zeros((), device="tarry")
            for context in ("fork", "spawn"):
                for batch in DataLoader(range(8), 4, num_workers=1, pin_memory=True, multiprocessing_context=context):
                    total += batch.to("tarry").sum()
                print(total.item(), flush=True)
            if not os.fork():
                try:
                    (total + 1).item()
                except RuntimeError as error:
                    print("fork" in str(error))
                raise SystemExit
            print(os.wait()[1])
            total += 1
            tarry.sync()
            total += 1
    """)
    assert (result.returncode, result.stdout.split()) == (0, ["28.0", "56.0", "True", "0"]), result.stderr


def test_a_script_that_asks_for_the_accelerator_needs_no_edit(run):
    script = """
        import torch
        device = torch.accelerator.current_accelerator()
        assert torch.get_device_module().initial_seed() == torch.initial_seed()
        print(torch.arange(3, device=device) * 2, torch.get_device_module().get_device_name())
    """
    result = run(script, CPU_NUM_DEVICES="2")
    assert result.stdout == "tensor([0, 2, 4], device='tarry:0') tarry (cpu:0, cpu:1)\n", result.stderr


@pytest.mark.parametrize("count", ["4", "abc"])
def test_a_bad_device_count_gives_one_message_that_names_the_variable(run, count):
    result = run('import tarry, torch; torch.ones(3).to("tarry")', GPU_NUM_DEVICES=count, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert result.stderr.count("Traceback") == 1
    assert "GPU_NUM_DEVICES" in result.stderr.splitlines()[-1] and count in result.stderr.splitlines()[-1]
