"""Runs many cases in one process, since importing PyTorch or a framework takes longer than most cases do."""

import inspect
import time
import traceback


def cases_in(module):
    """The public functions that a module defines, in their order."""
    own = {name: value for name, value in vars(module).items() if inspect.isfunction(value) and name[0] != "_"}
    return {name: function for name, function in own.items() if function.__module__ == module.__name__}


def run(cases, names=(), check=lambda case: case()):
    """Calls `check` with each case that is named, or with all, and prints the outcome. Returns whether any failed.

    `cases` maps names to functions. The name "precision" also chooses its variants, such as "precision.fp16".
    """
    spellings = {name: {name, name.partition(".")[0]} for name in cases}
    if unknown := set(names).difference(*spellings.values()):
        raise ValueError(f"there are no such cases: {sorted(unknown)}")
    chosen = [name for name in cases if not names or not spellings[name].isdisjoint(names)]
    if not chosen:
        raise ValueError("there are no cases")
    failures = []
    for name in chosen:
        start, outcome = time.process_time(), "holds"
        try:
            check(cases[name])
        except KeyboardInterrupt:
            raise
        except BaseException:  # What `pytest.raises` and `sys.exit` raise is no `Exception`.
            failures.append(name)
            outcome = f"FAILED\n{traceback.format_exc()}"
        print(f"{name} ({time.process_time() - start:.1f} s): {outcome}", flush=True)
    return bool(failures)
