"""A file whose attention was compiled by an earlier release."""

from pathlib import Path

import tarry
import torch
import version1_attention
from torch.nn.attention import SDPBackend, sdpa_kernel


def test_a_masked_training_step_of_version_1_still_runs():
    torch.manual_seed(0)
    loaded = tarry.load(Path(__file__).with_name("version1_attention.tarry"))
    model, step = version1_attention.make_step()
    model.load_state_dict({name: loaded.state_dict()[name] for name in model.state_dict()})
    x, mask = torch.randn(1, 2, 5, 8), torch.randn(5, 5)
    mask[1] = -1e9
    with sdpa_kernel(SDPBackend.MATH):
        for _ in range(3):
            torch.testing.assert_close(loaded(x, mask), step(x, mask).detach())
    for name, expected in model.state_dict().items():
        torch.testing.assert_close(loaded.state_dict()[name], expected)
