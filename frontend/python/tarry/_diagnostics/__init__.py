"""What tells the user where the time goes: profiles, `explain`, and the progress of a long compilation."""

from tarry._diagnostics import compile_progress, explain, flop_counter, full_device, roles, torch_profiler


def install() -> None:
    compile_progress.install()
    explain.install()
    flop_counter.install()
    full_device.install()
    roles.install()
    torch_profiler.install()
