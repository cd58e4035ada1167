"""Work on weights that do not change is done once, and again after a write.

Run by test_hoisting.py, with TARRY_OPTIMIZE=always and TARRY_MEMORY_LIMIT.
"""

import copy
import ctypes
import gc
import os
import sys
import tempfile
from pathlib import Path

import case_runner
import pytest
import tarry
import torch
from torch import nn

LIMIT = int(os.environ["TARRY_MEMORY_LIMIT"])


def _norm(kind, channels):
    norm = kind(channels)
    for tensor in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(tensor)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    return norm


def _read_twice(*tensors):
    """Tensors that earlier graphs have read count as invariant from a graph's first run on."""
    for _ in range(2):
        firsts = [tensor.flatten()[:1] + 1 for tensor in tensors]
        tarry.sync()
        del firsts
    tarry.reset_metrics()


class _Twins:
    """A model for inference, on the device and on the CPU."""

    def __init__(self, model, *shape):
        self.reference, self.shape = model.eval().requires_grad_(False), shape
        self.model = copy.deepcopy(model).to("tarry")
        _read_twice(*self.model.state_dict().values())

    def run(self, times=1, shape=None):
        """Compares the results for new inputs, and gives the metrics of those runs."""
        tarry.sync()
        tarry.reset_metrics()
        for _ in range(times):
            x = torch.randn(shape or self.shape)
            torch.testing.assert_close(self.model(x.to("tarry")).cpu(), self.reference(x), rtol=1e-4, atol=1e-4)
        return tarry.metrics()

    def change(self, how):
        for model in (self.model, self.reference):
            how(model)
        tarry.sync()


def _dense(rows=6, width=24):
    return _Twins(nn.Sequential(nn.Linear(width, 17), _norm(nn.BatchNorm1d, 17), nn.Tanh()), rows, width)


def weights_are_derived_once():
    twins = _dense()
    with tarry.explain() as report, tarry.profile() as profile:
        first = twins.run()
    assert first["derivations"] >= 2 and first["derived_bytes"] >= 4 * 24 * 17
    assert "Hoisted" in report and any(row.kind == "hoisted" for row in profile.rows)
    warm = twins.run(5)
    assert (warm["derivations"], warm["graphs_compiled"]) == (0, 0)
    assert warm["peak_bytes"] > warm["derived_bytes"] == first["derived_bytes"]
    del twins
    gc.collect()
    tarry.sync(wait=True)
    assert tarry.metrics()["derived_bytes"] == 0


def executables_share_what_they_derive():
    twins = _dense(rows=40)
    held = twins.run()["derived_bytes"]
    other = twins.run(shape=(44, 24))
    assert (other["graphs_compiled"], other["derivations"], other["derived_bytes"]) == (1, 0, held)


def convolutions_absorb_batch_norm():
    layers = [
        nn.Conv2d(3, 10, 3, padding=1),
        _norm(nn.BatchNorm2d, 10),
        nn.ReLU(),
        nn.Conv2d(10, 10, 3, groups=10, bias=False),
        _norm(nn.BatchNorm2d, 10),
        nn.ConvTranspose2d(10, 7, 2, stride=2),
        _norm(nn.BatchNorm2d, 7),
    ]
    twins = _Twins(nn.Sequential(*layers), 2, 3, 7, 5)
    assert twins.run()["derivations"] >= 6
    assert twins.run()["derivations"] == 0


def every_write_is_seen():
    twins = _dense(rows=7)
    held = twins.run()["derived_bytes"]
    state = {name: tensor + 1 for name, tensor in twins.reference.state_dict().items()}
    for write in (
        lambda model: model[0].weight.mul_(2),
        lambda model: model[0].weight[3].zero_(),
        lambda model: model[1].running_var.data.add_(1),
        lambda model: model.load_state_dict(state),
        lambda model: setattr(model[1], "eps", 0.5),
    ):
        twins.change(write)
        assert twins.run()["derivations"] > 0
        later = twins.run(4)
        assert later["derivations"] == 0 and held <= later["derived_bytes"] <= 2 * held


def a_new_scalar_replaces_what_the_old_one_gave():
    weight = torch.randn(24, 20)
    on_device = weight.to("tarry")
    _read_twice(on_device)
    held = []
    for step in range(30):
        x, factor = torch.randn(40, 24), 2.5 + step // 5
        results = [(x.to(w.device) @ (w * factor) + x.to(w.device) @ (w * 0.3)).cpu() for w in (on_device, weight)]
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)
        held.append(tarry.metrics()["derived_bytes"])
    assert held[-1] == held[0] > 0 and tarry.metrics()["derivations"] == 2 + 5


def writes_through_an_address_are_seen():
    twins = _dense(rows=9)
    twins.run(2)
    weight = (ctypes.c_float * 4).from_address(twins.model[0].weight.data_ptr())
    for step in range(8):
        torch.tarry.synchronize()
        weight[1] = twins.reference[0].weight[0, 1] = step
        twins.run()


def a_failed_write_changes_nothing():
    twins = _dense(rows=10)
    twins.run(2)
    with pytest.raises(IndexError):
        twins.model[0].weight.index_fill_(0, torch.tensor([1, 17], device="tarry"), 9)
        tarry.sync(wait=True)
    twins.run(2)


def a_wrong_guess_is_withdrawn():
    twins = _dense(rows=11)
    derivations = []
    for _ in range(10):
        derivations.append(twins.run()["derivations"])
        twins.change(lambda model: [tensor.mul_(0.9) for tensor in model.parameters()])
    assert derivations[0] > 0 and derivations[-4:] == [0] * 4


def weights_in_training_are_left_alone():
    model = nn.Sequential(nn.Linear(24, 32), _norm(nn.BatchNorm1d, 32)).eval().to("tarry")
    _read_twice(*model.parameters())
    for _ in range(4):
        with torch.autocast("tarry", torch.bfloat16):
            model(torch.randn(40, 24).to("tarry")).float().square().sum().backward()
        tarry.sync()
    assert tarry.metrics()["derivations"] == 0


def frozen_weights_are_converted_once():
    frozen, head = nn.Conv2d(16, 32, 3).requires_grad_(False).to("tarry"), nn.Linear(3, 2).to("tarry")
    norm = _norm(nn.BatchNorm2d, 32).eval().requires_grad_(False).to("tarry")
    optimizer = torch.optim.SGD(head.parameters(), 0.01)
    x = torch.randn(2, 16, 5, 5)
    exact = copy.deepcopy(norm).cpu()(copy.deepcopy(frozen).cpu()(x))
    _read_twice(*frozen.parameters(), *norm.state_dict().values())
    derivations = []
    for _ in range(3):
        with torch.autocast("tarry", torch.bfloat16):
            features = norm(frozen(x.to("tarry")))
            head(features).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.testing.assert_close(features.float().cpu(), exact, rtol=0.02, atol=0.05)
        derivations.append(tarry.metrics()["derivations"])
    assert derivations[0] == derivations[-1] > 0


def a_long_run_sees_a_write():
    """On a GPU these runs are replayed, and start while they are being recorded."""
    layers = [layer for _ in range(8) for layer in (nn.Linear(16, 16), _norm(nn.BatchNorm1d, 16), nn.Tanh())]
    twins = _Twins(nn.Sequential(*layers), 4, 16)
    for layer in (0, -3):
        twins.run(5)
        warm = twins.run(2)
        assert warm["derivations"] == 0 < warm["derived_bytes"]
        assert warm["early_launches"] == 2 or tarry.devices() != ["cuda:0"]
        twins.change(lambda model, layer=layer: model[layer].weight.neg_())
        assert twins.run()["derivations"] == 1


def results_are_computed_every_time():
    x = torch.randn(50, 30, device="tarry")
    _read_twice(x)
    for _ in range(3):
        (x.sort().values * x.exp().sum(0)).cpu()
    assert tarry.metrics()["derivations"] == 0


def small_values_are_not_expanded():
    positions = torch.arange(100.0, device="tarry")
    _read_twice(positions)
    for _ in range(2):
        (torch.randn(8, 100).to("tarry") @ (positions[:, None] - positions).cos()).cpu()
    assert tarry.metrics()["derived_bytes"] < 4 * 100 * 100


def hoisted_checks_still_raise():
    def scaled(nodes):
        degrees = torch.zeros(5, device=nodes.device).index_add(0, nodes, torch.ones(6, device=nodes.device))
        return (torch.ones(5, 3).to(nodes.device) * degrees[:, None]).cpu()

    good, bad = torch.tensor([0, 1, 1, 4, 4, 4]), torch.tensor([0, 1, 1, 4, 7, 4]).to("tarry")
    nodes = good.to("tarry")
    _read_twice(nodes, bad)
    assert torch.equal(scaled(nodes), scaled(good)) and tarry.metrics()["derivations"] == 1
    with pytest.raises(IndexError, match=r"7.*index_add"):
        scaled(bad)
    assert torch.equal(scaled(nodes), scaled(good))


def derived_tensors_give_way():
    width = int((LIMIT / 4 / 4) ** 0.5)  # The weight takes a quarter of the memory.
    twins = _Twins(nn.Sequential(nn.Linear(width, width), _norm(nn.BatchNorm1d, width)), 8, width)
    assert twins.run()["derived_bytes"] >= LIMIT / 5
    with tarry.explain() as report:
        ballast = torch.ones(int(0.6 * LIMIT / 4), device="tarry")
        tarry.sync(wait=True)
        assert tarry.metrics()["derived_bytes"] == 0
        squeezed = twins.run(2)
    assert squeezed["derived_bytes"] == 0 and squeezed["peak_bytes"] <= LIMIT and "ran out of memory" not in report
    del ballast
    assert twins.run(2)["derived_bytes"] >= LIMIT / 5
    ballast = torch.ones(int(0.6 * LIMIT / 4)).to("tarry")
    assert tarry.metrics()["derived_bytes"] == 0 and ballast[-1].item() == 1


def exported_files_derive_when_they_run():
    model, x = nn.Sequential(nn.Linear(64, 300), _norm(nn.BatchNorm1d, 300)).eval(), torch.randn(5, 64)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.tarry"
        tarry.export(model, (x,), path)
        assert path.stat().st_size < 1.5 * 4 * 64 * 300 and b"Hoisted" in path.read_bytes()
        loaded = tarry.load(path)
    for _ in range(2):
        for _ in range(2):
            torch.testing.assert_close(loaded(x), model(x), rtol=1e-4, atol=1e-4)
        model[1].running_var.add_(1)
        loaded.load_state_dict({"1.running_var": model[1].running_var})


def _check(case):
    gc.collect()
    tarry.sync(wait=True)
    torch.manual_seed(0)
    case()


if __name__ == "__main__":
    sys.exit(case_runner.run(case_runner.cases_in(sys.modules[__name__]), sys.argv[1:], _check))
