"""On the CPU, a long step that repeats starts while it is being recorded."""

import copy
import sys

import case_runner
import pytest
import tarry
import torch
import torch.nn.functional as F
from torch import nn

ROWS, WIDTH, CLASSES = 2048, 64, 8


class _Twins:
    """A model on the device and on the CPU, warmed up."""

    def __init__(self, rows=ROWS):
        torch.manual_seed(0)
        layers = [m for _ in range(4) for m in (nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.Tanh())]
        model = nn.Sequential(*layers, nn.Linear(WIDTH, CLASSES))
        self.rows, self.models = rows, (copy.deepcopy(model).to("tarry"), model)
        self.optimizers = [torch.optim.SGD(m.parameters(), lr=0.05, momentum=0.5) for m in self.models]
        for _ in range(6):
            self.step()
        tarry.reset_metrics()

    def step_of(self, side, x, labels, loss_of=F.cross_entropy):
        device = ("tarry", "cpu")[side]
        self.optimizers[side].zero_grad()
        loss = loss_of(self.models[side](x.to(device)), labels.to(device))
        loss.backward()
        self.optimizers[side].step()
        return loss.item()

    def batch(self):
        return torch.randn(self.rows, WIDTH), torch.randint(CLASSES, (self.rows,))

    def step(self, **options):
        batch = self.batch()
        assert self.step_of(0, *batch, **options) == pytest.approx(self.step_of(1, *batch, **options), rel=1e-4)

    def check(self, **counts):
        assert {name: tarry.metrics()[name] for name in counts} == counts
        states = (model.state_dict() for model in self.models)
        torch.testing.assert_close(*states, check_device=False, rtol=1e-4, atol=1e-5)


def long_steps_start_early_and_are_read_when_they_end():
    twins = _Twins()
    twins.step()
    twins.step()
    twins.check(early_launches=2, early_reads=0, wrong_guesses=0)


def short_steps_do_not():
    twins = _Twins(rows=16)
    twins.step()
    twins.check(early_launches=0)


def old_gradients_are_not_held_beside_new_ones():
    model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(6))).to("tarry")
    optimizer, x = torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(8, 512).to("tarry")
    peaks = []
    for clears_first in (True, False):
        for _ in range(6):
            tarry.reset_metrics()
            if clears_first:
                optimizer.zero_grad()
            loss = model(x).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
        assert tarry.metrics()["early_launches"] == clears_first
        peaks.append(tarry.metrics()["peak_bytes"])
    assert peaks[1] <= peaks[0]


def a_padded_read_of_an_input_leaves_the_head_start_alone():
    model = _Twins().models[0].eval().requires_grad_(False)
    for _ in range(4):
        tarry.reset_metrics()
        for rows in (8000, 8500, 9000, 9500):
            y = model[:6](torch.randn(rows, WIDTH).to("tarry"))
            mask = torch.ones(rows, 1).to("tarry").bool()
            assert mask.all()
            assert (model[6:](y) * mask).sum().isfinite()
            del y  # Beside it, the next head start would raise the peak.
    assert tarry.metrics()["early_launches"] == 4


def a_wrong_guess_changes_nothing():
    twins = _Twins()
    twins.step(loss_of=lambda y, labels: F.mse_loss(y[:, 0], labels.float()))
    twins.step()
    twins.check(wrong_guesses=1)


def a_bad_label_is_reported_and_undone():
    twins = _Twins()
    x, labels = twins.batch()
    labels[5] = CLASSES
    for side in (0, 1):
        with pytest.raises(IndexError):
            twins.step_of(side, x, labels)
    twins.step()
    twins.check()


if __name__ == "__main__":
    sys.exit(case_runner.run(case_runner.cases_in(sys.modules[__name__]), sys.argv[1:]))
