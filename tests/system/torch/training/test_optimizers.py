"""All of torch.optim follows the CPU, and so do clipping, accumulation and mixed precision."""

import copy
import inspect
import io
from collections import Counter

import pytest
import tarry
import torch
import torch.nn.functional as F
from agreement import assert_agrees, gradients, loss_of, network
from torch import nn, optim
from torch.optim import lr_scheduler, swa_utils
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = pytest.mark.usefixtures("no_fallbacks")

# What each optimizer's second run turns on, of those options that it has.
OPTIONS = {
    "amsgrad": True,
    "centered": True,
    "lr_decay": 0.1,
    "maximize": True,
    "momentum": 0.9,
    "nesterov": True,
    "weight_decay": 0.1,
}
PATHS = [{"foreach": False}, {"foreach": True}, {"fused": True}, {"capturable": True}]


def takes(optimizer, option):
    return option in inspect.signature(optimizer).parameters


def optimizer_cases():
    # SparseAdam is tested with the sparse tensors.
    for name in sorted({name for name in optim.__all__ if name[0].isupper()} - {"Optimizer", "SparseAdam"}):
        optimizer = getattr(optim, name)
        options = {option: value for option, value in OPTIONS.items() if takes(optimizer, option)}
        yield pytest.param(optimizer, {}, id=name)
        for path in [path for path in PATHS if takes(optimizer, *path)] or [{}]:
            yield pytest.param(optimizer, options | path, id=f"{name}-options-{path}")


def train(model, optimizer, steps=3):
    x = torch.randn(6, 5).to(next(model.parameters()).device)

    def closure():
        optimizer.zero_grad()
        loss = (model(x) - 1).square().mean()
        loss.backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)


@pytest.mark.parametrize(("kind", "options"), optimizer_cases())
def test_an_optimizer_follows_the_cpu(kind, options, monkeypatch):
    if "capturable" in options:  # It rounds differently, so the CPU must take it too.
        module = inspect.getmodule(inspect.unwrap(kind.step))
        monkeypatch.setattr(module, "_get_capturable_supported_devices", lambda **_: ["cpu", "tarry"])

    def program(device):
        model = nn.Linear(5, 3, bias=kind is not optim.Muon).to(device)
        optimizer = kind(model.parameters(), lr=0.05, **options)
        train(model, optimizer, steps=1 if kind is optim.LBFGS else 7)  # RAdam changes course in the sixth.
        return model.state_dict()

    assert_agrees(program, atol=5e-3 if kind is optim.Muon else 1e-5)  # Muon orthogonalises in bfloat16.


@pytest.mark.parametrize("path", [{}, {"foreach": False}, {"fused": True}], ids=str)
@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW])
def test_a_new_rate_compiles_nothing(kind, path):
    model = network("tarry")
    optimizer = kind(model.parameters(), lr=0.1, **path)
    for _ in range(4):
        train(model, optimizer, steps=2)
    compiled = tarry.metrics()["graphs_compiled"]
    for rate in (0.0, 1.0, 0.02):
        optimizer.param_groups[0]["lr"] = rate
        train(model, optimizer, steps=2)
    assert tarry.metrics()["graphs_compiled"] == compiled


@pytest.mark.parametrize(("kind", "options"), [(optim.Adam, {}), (optim.AdamW, {}), (optim.SGD, {"momentum": 0.9})])
def test_a_plain_optimizer_takes_one_op_and_keeps_the_usual_state(kind, options):
    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls[func.namespace] += 1
            return func(*args, **kwargs or {})

    def program(device):
        model = network(device)
        optimizer = kind(model.parameters(), lr=0.05, **options)
        train(model, optimizer)
        model[0].weight.grad = None
        versions = model[2].weight._version, model[2].weight.grad._version
        with Counting():
            optimizer.step()
        assert model[2].weight._version > versions[0] and model[2].weight.grad._version == versions[1]
        assert device == "cpu" or calls["aten"] <= 2  # The other counts the steps, on the host.
        assert all(state["step"].is_cpu for state in optimizer.state.values() if "step" in state)
        return optimizer.state_dict()["state"], model.state_dict()

    calls = Counter()
    assert_agrees(program)


@pytest.mark.parametrize("path", [{}, {"fused": True}], ids=str)
def test_a_rate_may_be_a_tensor(path):
    def program(device):
        model = network(device)
        train(model, optim.Adam(model.parameters(), lr=torch.tensor(0.05, device=device), **path))
        return model.state_dict()

    assert_agrees(program)


def test_training_resumes_from_a_checkpoint_of_another_device():
    def program(device):
        model, file = network("tarry" if device == "cpu" else "cpu"), io.BytesIO()
        optimizer = optim.AdamW(model.parameters(), lr=0.05)
        train(model, optimizer)
        torch.save([model.state_dict(), optimizer.state_dict()], file)
        file.seek(0)
        weights, state = torch.load(file, map_location=device)
        model = network(device)
        optimizer = optim.AdamW(model.parameters())
        model.load_state_dict(weights)
        optimizer.load_state_dict(state)
        train(model, optimizer)
        return model.state_dict()

    assert_agrees(program)


def test_the_state_of_another_model_raises_and_changes_no_weight():
    other, model = nn.Linear(5, 1).to("tarry"), nn.Linear(5, 3).to("tarry")
    stale, optimizer = optim.Adam(other.parameters()), optim.Adam(model.parameters())
    train(other, stale)
    optimizer.load_state_dict(stale.state_dict())
    before = model.weight.tolist()
    with pytest.raises(RuntimeError, match=r"exp_avgs\[0\] has the shape \[1, 5\].*parameter of shape \[3, 5\]"):
        train(model, optimizer)
    assert model.weight.tolist() == before


SCHEDULERS = {
    "one_cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9),  # It varies beta1 too.
    "warm_restarts": lambda optimizer: lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 3),
    "warm_up_from_zero": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: step / 4),
    "plateau": lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0),
}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_follows_the_cpu(name):
    def program(device):
        model = network(device)
        optimizer = optim.AdamW(model.parameters(), lr=0.05)
        scheduler = SCHEDULERS[name](optimizer)
        for _ in range(8):
            train(model, optimizer, steps=1)
            scheduler.step(*[loss_of(model).detach()] if name == "plateau" else [])
        return model.state_dict(), scheduler.get_last_lr()

    assert_agrees(program)


@pytest.mark.parametrize("foreach", [None, False])
def test_accumulated_gradients_are_clipped(foreach):
    def program(device):
        model, results = network(device), []
        for order in (2, 1, float("inf")):
            model.zero_grad(set_to_none=order == 1)
            for _ in range(3):
                loss_of(model).backward()
            results.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5, order, foreach=foreach))
            nn.utils.clip_grad_value_(model.parameters(), 0.1, foreach=foreach)
            results.append(copy.deepcopy(gradients(model)))
        model[0].bias.grad[0] = float("nan")
        with pytest.raises(RuntimeError, match="non-finite"):
            nn.utils.clip_grad_norm_(model.parameters(), 1, error_if_nonfinite=True, foreach=foreach)
        return results

    assert_agrees(program)


@pytest.mark.parametrize("average", [None, swa_utils.get_ema_multi_avg_fn(0.7)], ids=["mean", "exponential"])
def test_weights_are_averaged(average):
    def program(device):
        model = network(device)
        optimizer, averaged = optim.SGD(model.parameters(), lr=0.1), swa_utils.AveragedModel(model, None, None, average)
        for _ in range(3):
            train(model, optimizer, steps=1)
            averaged.update_parameters(model)
        return averaged.state_dict()

    assert_agrees(program)


def test_autocast_chooses_the_dtypes_that_cuda_does():
    x, weight = torch.randn(4, 8), torch.randn(3, 8, requires_grad=True)
    for context, narrow in (
        (torch.autocast("tarry", torch.bfloat16), torch.bfloat16),
        (torch.autocast("tarry"), torch.half),
    ):
        with context:
            y = F.linear(x.to("tarry"), weight.to("tarry"))
            wide = y.sum(), y.softmax(1), F.layer_norm(y, [3]), y.norm(), torch.addcmul(y, y, y.float())
            assert {y.dtype, y.relu().dtype} == {narrow} and {z.dtype for z in wide} == {torch.float32}
            assert (x @ x.T).dtype == torch.float32
            with torch.tarry.amp.autocast(enabled=False):
                assert (wide[1] @ wide[1].T).dtype == torch.float32
        (gradient,) = torch.autograd.grad(wide[0], weight)
        torch.testing.assert_close(gradient, x.sum(0).expand(3, 8), rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize("path", [{}, {"fused": True}], ids=str)
def test_a_gradient_scaler_skips_an_overflow_and_adapts(path, clips):
    def program(device):
        model, scales = network(device), []
        optimizer = optim.Adam(model.parameters(), lr=0.05, **path)
        scaler = torch.amp.GradScaler(device, init_scale=64, growth_interval=2)
        for factor in (1, 1, float("inf"), 1, float("nan"), 1, 1):
            optimizer.zero_grad()
            scaler.scale(loss_of(model) * float(factor)).backward()
            if clips:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        assert scales == [64, 128, 64, 64, 32, 32, 64]
        return model.state_dict(), optimizer.state_dict()["state"]

    assert_agrees(program)


def test_half_precision_training_backs_off_until_its_gradients_fit():
    torch.manual_seed(0)
    model, losses = network("tarry"), []
    optimizer, scaler = optim.Adam(model.parameters(), lr=0.1), torch.tarry.amp.GradScaler(2.0**22)
    for _ in range(20):
        optimizer.zero_grad()
        with torch.tarry.amp.autocast():
            losses.append(loss_of(model))
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2**22
    assert losses[-1] < losses[0] / 4
