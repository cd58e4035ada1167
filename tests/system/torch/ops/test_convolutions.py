"""Convolutions on the CPU whose filters do not change, and so are packed."""

import copy

import pytest
import tarry
import torch
from torch import nn

pytestmark = pytest.mark.usefixtures("on_cpu", "no_fallbacks")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 30, 5, stride=2, padding=2), nn.BatchNorm2d(30), nn.ReLU())
        self.square = nn.Conv2d(30, 30, 3, padding=1)
        self.tail = nn.Sequential(
            nn.Conv2d(30, 30, 3, padding=1, groups=30),
            nn.ReLU6(),
            nn.Conv2d(30, 21, 1),
            nn.ConvTranspose2d(21, 13, 3, stride=2),
            nn.SiLU(),
        )

    def forward(self, x):
        x = self.stem(x)
        return self.tail(torch.relu(self.square(x) + x))


@torch.no_grad()
def test_packed_filters_follow_their_weights_and_spread_no_infinity():
    torch.manual_seed(0)
    model, x = Network().eval(), torch.randn(1, 3, 23, 27)
    on_device = copy.deepcopy(model).to("tarry")
    for _ in range(16):
        on_device(x.to("tarry")).cpu()
    with tarry.profile() as profile:
        actual = on_device(x.to("tarry")).cpu()
    torch.testing.assert_close(actual, model(x))
    assert str(profile).count("packed of") == 4
    assert "Winograd" in str(profile)

    x[0, 1, 4, 6] = torch.inf
    torch.testing.assert_close(on_device(x.to("tarry")).cpu(), model(x), equal_nan=True)

    for network in (model, on_device):
        network.square.weight.mul_(-2)
    torch.testing.assert_close(on_device(x.to("tarry")).cpu(), model(x), equal_nan=True)
