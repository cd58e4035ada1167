import collections
import json

import pytest


@pytest.fixture(scope="session")
def journal_of(run_python, tmp_path_factory):
    """Runs a script of this directory on simulated GPUs, and gives the journal's entries under each of its marks."""

    def run(script, *arguments, gpus=1, **settings):
        path = tmp_path_factory.mktemp("journal") / "journal"
        run_python(f"tests/system/gpu/{script}", *arguments, gpus=gpus, SIM_GPU_JOURNAL=str(path), **settings)
        phases, phase = collections.defaultdict(list), "start"
        for entry in map(json.loads, path.read_text().splitlines()):
            if entry["what"] == "mark":
                phase = entry["name"]
            else:
                phases[phase].append(entry)
                phases["all"].append(entry)
        return dict(phases)

    return run
