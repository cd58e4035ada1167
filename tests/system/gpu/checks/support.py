"""What the checks share."""

import json
import os

import tarry
import torch


def mark(name):
    tarry.sync(wait=True)
    if journal := os.environ.get("SIM_GPU_JOURNAL"):
        with open(journal, "a") as file:
            print(json.dumps({"what": "mark", "name": name}), file=file)


def assert_near(actual, expected, tolerance, what=""):
    """Within `tolerance` of the largest element."""
    scale = expected.abs().max().item()
    torch.testing.assert_close(
        actual.cpu().double(), expected.double(), rtol=0, atol=tolerance * scale, msg=lambda text: f"{what}: {text}"
    )
