"""A small network with batch norm, whose every step is the same on any device."""

import torch
import torch.nn.functional as F
from torch import nn


class Training:
    def __init__(self, device):
        torch.manual_seed(0)
        self.device = device
        self.model = nn.Sequential(nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))
        self.model.to(device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9)

    @staticmethod
    def batch(step):
        generator = torch.Generator().manual_seed(step)
        return torch.randn(12, 6, generator=generator), torch.randint(3, (12,), generator=generator)

    def forward(self, inputs, labels):
        self.optimizer.zero_grad()
        self.logits, self.labels = self.model(inputs.to(self.device)), labels.to(self.device)
        return F.cross_entropy(self.logits, self.labels)

    def update(self, loss):
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def step(self, step):
        return self.update(self.forward(*self.batch(step)))

    def state(self):
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load(self, state):
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])


def on_the_cpu(steps):
    """The losses of so many steps, and the state after them."""
    training = Training("cpu")
    return [training.step(step).item() for step in range(steps)], training.state()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, check_device=False)


def assert_state(path, steps):
    """The file is plain PyTorch's to load, and holds the state after so many steps."""
    saved, expected = torch.load(path, map_location="cpu"), on_the_cpu(steps)[1]
    assert_close(saved["model"], expected["model"])
    assert_close(saved["optimizer"]["state"], expected["optimizer"]["state"])
