"""What the user is told about memory. `test_reports.py` runs these on one device of `LIMIT` bytes."""

import copy
import gc
import inspect
import os
import re
import sys
import tempfile

import case_runner
import pytest
import tarry
import torch
from torch import nn

LIMIT = int(os.environ["TARRY_MEMORY_LIMIT"])
WIDTH = 256


def _network(layers, device):
    torch.manual_seed(0)
    with torch.device("meta" if device == "meta" else "cpu"):
        blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.Tanh()) for _ in range(layers)]
    return nn.Sequential(*blocks).to(device)


def _trainer(model):
    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3)

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step, optimizer


def _bytes_of(kind, message):
    number, unit = re.search(rf"([\d.]+) (\w+)  {kind}\n", message).groups()
    return float(number) * {"bytes": 1, "KiB": 2**10, "MiB": 2**20}[unit]


def a_plan_is_the_same_on_any_device_and_changes_nothing():
    x, weight_bytes, plans = torch.randn(8, WIDTH), 2 * 4 * WIDTH**2, []
    for device in ("meta", "cpu", "tarry"):
        model = _network(2, device)
        step, optimizer = _trainer(model)
        if device != "meta":
            step(x.to(device))
        before = copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])
        gradient, generator = model[0][0].weight.grad, torch.get_rng_state()
        plans.append(tarry.plan(step, x.to(device)))
        torch.testing.assert_close([model.state_dict(), optimizer.state_dict()["state"]], before, rtol=0, atol=0)
        assert model[0][0].weight.grad is gradient and torch.equal(torch.get_rng_state(), generator)
    assert len({(plan.peak_bytes, plan.seconds) for plan in plans}) == 1
    plan = plans[0]
    assert (plan.weight_bytes, plan.optimizer_state_bytes) == (weight_bytes, 2 * weight_bytes)
    assert plan.gradient_bytes == weight_bytes, plan
    assert plan.fits and plan.graphs == 1 and "Planned, not run" in str(plan)


def a_plan_has_the_peak_of_the_real_step():
    step, _ = _trainer(_network(2, "tarry"))
    x = torch.randn(256, WIDTH).to("tarry")
    plan = tarry.plan(step, x, target="cpu", memory=LIMIT)
    for _ in range(3):
        step(x)
    tarry.reset_metrics()
    step(x)
    # The measured peak also has the libraries' workspace, which no plan for a named target knows.
    metrics = tarry.metrics()
    assert plan.peak_bytes <= metrics["peak_bytes"] <= plan.peak_bytes + 2**20, (plan, metrics)


def a_plan_reads_real_inputs_and_zeros_for_the_rest():
    model, seen = _network(1, "meta"), set()

    def forward(x, mask):
        seen.add((bool(mask.all()), model(x + torch.ones(WIDTH, device="meta")).sum().item()))

    with torch.no_grad():
        plan = tarry.plan(forward, torch.ones(2, WIDTH), kwargs={"mask": torch.ones(2)})
    assert seen == {(True, 0)} and plan.weight_bytes == 4 * WIDTH**2
    assert plan.guessed_reads.count("report_cases.py") == 1


def a_plan_covers_micro_batches():
    model = _network(2, "meta")
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)

    def step(batches):
        for x in batches:
            model(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    few, many = (tarry.plan(step, torch.empty(count, 512, WIDTH, device="meta").unbind()) for count in (4, 8))
    assert 1 < few.graphs < many.graphs and few.seconds < many.seconds


def a_plan_refuses_bad_options_and_survives_an_error():
    model, x = _network(1, "cpu"), torch.ones(2, WIDTH)
    for error, options in [
        (ValueError, {"devices": 0}),
        (ValueError, {"devices": 6, "hosts": 4}),
        (TypeError, {"memory": None}),
        (RuntimeError, {"memory": "much"}),
        (RuntimeError, {"target": "abacus"}),
    ]:
        with pytest.raises(error):
            tarry.plan(model, x, **options)
    with pytest.raises(RuntimeError, match="nothing to plan"):
        tarry.plan(lambda: None)
    with pytest.raises(RuntimeError):
        tarry.plan(model, torch.ones(2, 3))
    kept = set()  # A list would get its earlier items back.
    tarry.plan(lambda x: kept.add(model(x)), x)
    with pytest.raises(RuntimeError, match="planned, not run"):
        kept.pop().cpu()
    torch.testing.assert_close(copy.deepcopy(model).to("tarry")(x.to("tarry")).cpu(), model(x))


def a_plan_finds_the_fewest_devices():
    step, _ = _trainer(_network(8, "meta"))
    x = torch.empty(16, WIDTH, device="meta")
    needed = tarry.plan(step, x, memory="3MB").devices_needed
    enough, too_few = (tarry.plan(step, x, devices=count, memory="3MB") for count in (needed, needed - 1))
    assert enough.fits and enough.bytes_sent_within_host > 0 and enough.bytes_sent_between_hosts == 0
    assert not too_few.fits and f"{needed} devices would do" in str(too_few)
    assert tarry.plan(step, x, devices=4, hosts=2, memory="3MB").bytes_sent_between_hosts > 0
    assert tarry.plan(step, x, memory=100).devices_needed == 0


def state_that_does_not_fit():
    layers = LIMIT // (3 * 4 * WIDTH**2)
    model = _network(layers, "tarry")
    step, optimizer = _trainer(model)
    bystander = torch.arange(4.0, device="tarry") + 1
    tarry.reset_metrics()
    with pytest.raises(torch.OutOfMemoryError, match="out of memory: the training step") as error:
        step(torch.ones(4, WIDTH).to("tarry"))
    message = str(error.value)
    assert _bytes_of("weights", message) == pytest.approx(layers * 4 * WIDTH**2, rel=0.05)
    assert _bytes_of("optimizer state", message) == pytest.approx(2 * _bytes_of("weights", message), rel=0.05)
    assert re.search(r"optimizer state: \d+ of f32\[256, 256\], from \w+ at .*report_cases.py:\d+", message)
    assert "2 devices would do" in message and "smaller batch would not" in message
    assert tarry.metrics()["graphs_compiled"] <= 6
    assert not optimizer.state and bystander.tolist() == [1, 2, 3, 4]
    for actual, expected in zip(model.parameters(), _network(layers, "cpu").parameters(), strict=True):
        assert torch.equal(actual.cpu(), expected)


def a_smaller_batch_works_after_one_that_does_not_fit():
    steps = {device: _trainer(_network(2, device))[0] for device in ("cpu", "tarry")}
    x = torch.randn(8, WIDTH)
    losses = [steps["tarry"](x.to("tarry")).cpu()]
    large = torch.ones(LIMIT // (6 * WIDTH), WIDTH).to("tarry").cumsum(0)
    with pytest.raises(torch.OutOfMemoryError, match="activations"):
        steps["tarry"](large)
    del large
    losses += [steps["tarry"](x.to("tarry")).cpu() for _ in range(2)]
    torch.testing.assert_close(losses, [steps["cpu"](x) for _ in range(3)])


def a_large_tensor_is_named_and_spares_the_others():
    before = torch.rand(LIMIT // 16, device="tarry")
    line = inspect.currentframe().f_lineno + 1
    large = torch.rand(64, LIMIT // 64, device="tarry")
    after = before * 2
    with pytest.raises(torch.OutOfMemoryError, match=rf"activations: f32\[64, \d+\], from .*cases.py:{line}"):
        large.cpu()
    assert torch.equal(after.cpu(), before.cpu() * 2)


def other_tensors_are_blamed():
    ballast = torch.ones(LIMIT // 5).to("tarry")
    with pytest.raises(torch.OutOfMemoryError, match="if the other tensors were freed") as error:
        torch.rand(LIMIT // 8, device="tarry").cpu()
    assert _bytes_of("other tensors that are alive", str(error.value)) == pytest.approx(ballast.nbytes, rel=0.1)


def a_model_that_cannot_be_uploaded():
    layers = int(2.5 * LIMIT) // (4 * WIDTH**2)
    with pytest.raises(torch.OutOfMemoryError, match=r"(?s)weights: \d+ of float32\[256, 256\].*At least 3 devices"):
        _network(layers, "tarry")


def explain_gives_the_peak_and_the_cost_of_the_limit():
    layers = nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), nn.Tanh()) for _ in range(24))).to("tarry")
    step, _ = _trainer(layers)
    x = torch.randn(LIMIT // (10 * 4 * 32), 32).to("tarry")
    with tarry.explain() as report:
        step(x)
    assert re.search(r"predicted peak on a device is .* of weights, .* of gradients, .* of activations", str(report))
    assert "more than with no limit" in report
    assert any("To fit in memory" in finding.problem for finding in report.findings)


def a_step_that_fits_no_one_device_is_exported():
    model, x = _network(LIMIT // (3 * 4 * WIDTH**2), "cpu"), torch.randn(8, WIDTH)
    step, _ = _trainer(model)
    with tempfile.TemporaryDirectory() as folder:
        with pytest.raises(torch.OutOfMemoryError, match=r"(?s)optimizer state.*devices would do"):
            tarry.export(step, x, f"{folder}/step.tarry")
        tarry.export(step, x, f"{folder}/step.tarry", devices=4)
        loaded = tarry.load(f"{folder}/step.tarry")
    torch.testing.assert_close([loaded(x) for _ in range(3)], [step(x) for _ in range(3)])
    torch.testing.assert_close(loaded.state_dict()["0.0.weight"], model[0][0].weight.detach())


def weights_that_fit_no_one_device_are_exported():
    model, x = _network(3 * LIMIT // (2 * 4 * WIDTH**2), "cpu"), torch.randn(1, WIDTH)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        tarry.export(model, x, f"{folder}/model.tarry", devices=2)
        torch.testing.assert_close(tarry.load(f"{folder}/model.tarry")(x), model(x))


def _alone(case):
    gc.collect()
    case()


if __name__ == "__main__":
    sys.exit(case_runner.run(case_runner.cases_in(sys.modules[__name__]), sys.argv[1:], _alone))
