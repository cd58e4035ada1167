"""A loop that catches the error of a failed step ends up where it does on the CPU."""

import contextlib
import gc
import inspect
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import tarry
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim import lr_scheduler

pytestmark = pytest.mark.usefixtures("no_fallbacks")

BAD = 7
INPUT = torch.arange(32.0).view(4, 8).sin()


def labels_on(device, label, foreseen=True):
    """tarry sees a bad label coming in an upload, but not in the result of a sum."""
    labels = torch.tensor([0, label, 2, -100]).to(device)
    return labels if foreseen else torch.stack([labels, labels * 0]).sum(0)


def loss_of(model, label, foreseen=True):
    device = next(model.parameters()).device
    return F.cross_entropy(model(INPUT.to(device)), labels_on(device, label, foreseen))


def linear(device, bias=True):
    torch.manual_seed(0)
    return nn.Linear(8, 3, bias).to(device)


def skipping(step, labels):
    """Returns the steps that raised."""
    failed = []
    for number, label in enumerate(labels):
        try:
            step(label)
        except IndexError:
            failed.append(number)
    return failed


def assert_as_on_cpu(program, atol=1e-5):
    torch.testing.assert_close(program("tarry"), program("cpu"), check_device=False, rtol=1e-4, atol=atol)


def optimizer_cases():
    for name in sorted({name for name in optim.__all__ if name[0].isupper()} - {"Optimizer", "SparseAdam", "LBFGS"}):
        kind = getattr(optim, name)
        takes = inspect.signature(kind).parameters
        momentum = {"momentum": 0.9, "dampening": 0.5} if kind is optim.SGD else {}
        paths = [path for path in ({"foreach": False}, {"foreach": True}, {"fused": True}) if path.keys() <= set(takes)]
        for path in paths or [{}]:
            yield pytest.param(kind, momentum | path, id=f"{name}-{path}")


@pytest.mark.parametrize(("kind", "options"), list(optimizer_cases()))
def test_every_optimizer_skips_a_failed_step(kind, options):
    def program(device):
        model = linear(device, bias=False)
        optimizer = kind(model.parameters(), lr=0.05, **options)

        def step(label):
            optimizer.zero_grad()
            loss = loss_of(model, label, foreseen=False)
            loss.backward()
            optimizer.step()
            loss.item()

        return skipping(step, [BAD, 1, BAD, 2]), model.state_dict(), optimizer.state_dict()["state"]

    assert_as_on_cpu(program, atol=2e-2 if kind is optim.Muon else 1e-5)  # Muon orthogonalises in bfloat16.


@pytest.mark.parametrize(
    ("kind", "options"), [(optim.LBFGS, {"max_iter": 2}), (optim.NAdam, {}), (optim.Adafactor, {})]
)
def test_a_closure_may_fail(kind, options):
    def program(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 3)).to(device)
        optimizer = kind(model.parameters(), lr=0.05, **options)

        def step(label):
            def closure():
                optimizer.zero_grad()
                (loss := loss_of(model, label)).backward()
                return loss

            optimizer.step(closure)

        return skipping(step, [BAD, 1, BAD, 2]), model.state_dict()

    assert_as_on_cpu(program)


@pytest.mark.parametrize("foreseen", [True, False])
@pytest.mark.parametrize("clears_first", [True, False])
def test_a_model_made_on_the_device_with_two_optimizers_and_schedulers(foreseen, clears_first):
    """The first optimizer's gradients do not depend on the labels. Statistics come before the fault, and count."""

    def program(device):
        with torch.device(device):
            first, second = nn.Linear(8, 3), nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 3))
            good = torch.zeros(())
        model = nn.ModuleList([first, second])
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.copy_(torch.arange(parameter.numel(), device=device).view_as(parameter)).cos_()
        optimizers = [optim.Adam(first.parameters(), 0.05), optim.ASGD(second.parameters(), 0.05)]
        halving = [lr_scheduler.ExponentialLR(optimizers[1], gamma) for gamma in (0.5, 0.9)]
        schedulers = [
            lr_scheduler.OneCycleLR(optimizers[0], 0.1, total_steps=9),
            lr_scheduler.SequentialLR(optimizers[1], halving, [2]),
        ]

        def step(label):
            if clears_first:
                model.zero_grad()
            loss = first(INPUT.to(device)).square().mean() + loss_of(second, label, foreseen)
            loss.backward()
            for stepper in optimizers + schedulers:
                stepper.step()
            if not clears_first:
                model.zero_grad()
            good.add_(1)
            if not foreseen:
                loss.item()

        failed = skipping(step, [BAD, 1, 2, BAD, BAD, 0, 1])
        states = [optimizer.state_dict()["state"] for optimizer in optimizers]
        return failed, good, model.state_dict(), states, [(s.last_epoch, s.get_last_lr()) for s in schedulers]

    assert_as_on_cpu(program)


@pytest.mark.parametrize("source", ["upload", "slice", "scalar"])
def test_a_loop_that_reads_nothing_loses_no_good_step(source):
    def program(device):
        model, labels = linear(device), [1, 2, 0, BAD, 1, -1, 2, 0]
        optimizer, resident = optim.AdamW(model.parameters(), 0.05), torch.tensor(labels).int().to(device)

        def step(number):
            target = {
                "upload": lambda: torch.tensor([0, labels[number], -100, -100]).to(device),
                "slice": lambda: resident[number].long().expand(4),
                "scalar": lambda: torch.full((4,), labels[number], device=device),
            }[source]()
            optimizer.zero_grad()
            F.cross_entropy(model(INPUT.to(device)), target).backward()
            optimizer.step()

        return skipping(step, range(len(labels))), model.state_dict()

    assert_as_on_cpu(program)


@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=str)
def test_an_error_that_ends_a_loop_leaves_no_later_step_behind(options):
    def program(device):
        model, counts = linear(device), []
        optimizer = optim.Adam(model.parameters(), 0.05, **options)
        scheduler = lr_scheduler.StepLR(optimizer, 1, 0.9)
        for labels in ([1, 2, BAD, 1, 1, 1, 1], [0, BAD, 2, 2, 2, 2]):
            with pytest.raises(IndexError) as caught:
                for label in labels:
                    optimizer.zero_grad()
                    loss_of(model, label, foreseen=False).backward()
                    optimizer.step()
                    scheduler.step()
            counts.append(getattr(caught.value, "completed_steps", scheduler.last_epoch))
        return counts[1] - counts[0], model.state_dict(), optimizer.state_dict()["state"], scheduler.get_last_lr()

    assert_as_on_cpu(program)


@pytest.mark.parametrize("reads", ["nothing", "before the step", "after the step"])
def test_an_invalid_value_fails_a_step_as_a_bad_index_does(reads):
    def program(device):
        model, failed = linear(device), []
        optimizer = optim.Adam(model.parameters(), 0.05)
        for number, label in enumerate([1.0, 0.0, -1.0, 0.5, 2.0, 1.0]):
            try:
                loss = F.binary_cross_entropy(model(INPUT.to(device)).sigmoid(), torch.full((4, 3), label).to(device))
                loss.backward()
                if reads == "before the step":
                    loss.item()
                optimizer.step()
                optimizer.zero_grad()
                if reads == "after the step":
                    loss.item()
            except RuntimeError:
                failed.append(number)
        return failed, model.state_dict()

    assert_as_on_cpu(program)


def test_a_failed_micro_batch_leaves_the_gradients_of_the_others():
    def program(device):
        model = linear(device)

        def accumulate(label):
            (loss := loss_of(model, label)).backward()
            loss.item()

        failed = skipping(accumulate, [BAD, 1, BAD, 2])
        with pytest.raises(IndexError):
            loss_of(model, 0).backward()
            accumulate(BAD)
        return failed, model.weight.grad, model.bias.grad

    assert_as_on_cpu(program)


@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=str)
def test_a_gradient_scaler_forgets_a_failed_step(options):
    def program(device):
        model = linear(device)
        optimizer, scaler = optim.SGD(model.parameters(), 0.1, **options), torch.amp.GradScaler(device, 64, 2, 0.5, 2)

        def step(label):
            optimizer.zero_grad()
            scaler.scale(loss := loss_of(model, label, foreseen=label != BAD + 1)).backward()
            scaler.step(optimizer)
            scaler.update()
            loss.item()

        return skipping(step, [BAD + 1, 1, BAD, 2, BAD + 1, 0]), model.state_dict(), scaler.get_scale()

    assert_as_on_cpu(program)


def test_a_step_that_runs_out_of_memory_is_skipped():
    def program(device):
        model, failed = linear(device), []
        optimizer = optim.Adam(model.parameters(), 0.05)
        for number, rows in enumerate([2**36, 1, 1, 2**36, 1, 1]):
            try:
                optimizer.zero_grad()
                (loss_of(model, 1) * torch.ones(rows, 2**8, device=device).cumsum(1)[-1, 0]).backward()
                optimizer.step()
            except RuntimeError as error:
                assert "memory" in str(error)
                failed.append(number)
        return failed, model.state_dict(), optimizer.state_dict()["state"]

    assert_as_on_cpu(program)


def test_a_fault_that_precedes_a_step_and_has_no_part_in_it_spares_it():
    model, table = linear("tarry"), torch.ones(3).to("tarry")
    optimizer, before = optim.SGD(model.parameters(), 0.1), model.weight.tolist()
    rows = table[torch.tensor([BAD]).to("tarry")]
    loss_of(model, 1).backward()
    optimizer.step()
    with pytest.raises(IndexError):
        rows.tolist()
    assert model.weight.tolist() != before and model.weight.grad is not None


def test_a_failed_write_in_place_keeps_the_old_value_but_a_failed_result_has_none():
    table = torch.arange(3.0, device="tarry")
    index = torch.tensor([BAD]).to("tarry")
    with pytest.raises(IndexError):
        table.index_fill_(0, index, 1).tolist()
    assert table.tolist() == [0, 1, 2]
    rows = torch.ops.aten.gather_backward(table[:1], table, 0, index, False)  # It scatters into zeros.
    for _ in range(2):
        with pytest.raises(IndexError):
            rows.tolist()


def record_a_failing_step(model):
    """Nothing launches it, so its thread cannot yet have met the error."""
    (loss := loss_of(model, BAD)).backward()
    model.weight.data.sub_(model.weight.grad)
    return loss


def test_other_threads_keep_their_writes_and_see_no_error():
    model, total = linear("tarry"), torch.zeros(1).to("tarry")

    def count():
        for _ in range(10):
            total.add_(1)
        tarry.sync()
        return total.item()

    total.add_(1)
    loss = record_a_failing_step(model)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(count).result() == 11
    with pytest.raises(IndexError):
        loss.item()
    assert (total.item(), model.weight.tolist()) == (11, linear("cpu").weight.tolist())


def test_a_thread_learns_of_its_undone_step_though_another_met_the_error_first():
    model = linear("tarry")
    with ThreadPoolExecutor(1) as trainer:
        trainer.submit(record_a_failing_step, model).result()
        with pytest.raises(IndexError, match="earlier values"):
            model.weight.tolist()
        assert model.weight.tolist() == linear("cpu").weight.tolist()
        with pytest.raises(IndexError, match="earlier values"):
            trainer.submit(tarry.sync).result()
        trainer.submit(tarry.sync).result()


def test_two_threads_train_while_one_keeps_failing():
    def program(device):
        models = [linear(device), linear(device)]

        def train(model, labels):
            optimizer = optim.Adam(model.parameters(), 0.05)
            for label in labels:
                with contextlib.suppress(IndexError):
                    optimizer.zero_grad(set_to_none=False)
                    (loss := loss_of(model, label, foreseen=False)).backward()
                    optimizer.step()
                    loss.item()

        work = zip(models, ([1, BAD, 2] * 5, [0, 1, 2] * 5), strict=True)
        threads = [threading.Thread(target=train, args=arguments) for arguments in work]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return [model.state_dict() for model in models]

    assert_as_on_cpu(program)


def test_an_optimizer_and_its_state_are_freed_without_the_collector():
    model = linear("tarry")
    optimizer = optim.Adam(model.parameters())
    scheduler = lr_scheduler.StepLR(optimizer, 1)
    loss_of(model, 1).backward()
    optimizer.step()
    optimizer.step()
    state = optimizer.state[model.weight]
    offloaded, rest = weakref.ref(state["exp_avg"]), weakref.ref(state["exp_avg_sq"])
    gc.disable()
    try:
        state["exp_avg"] = state["exp_avg"].cpu()
        assert offloaded() is None
        del optimizer, scheduler, state
        assert rest() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("case", "outcome"),
    [("nothing is kept", ["trained"]), ("loss is kept", ["trained"]), ("model is kept", ["raised", "unchanged"])],
)
def test_a_deleted_models_lack_of_memory_spares_the_next_model(run_python, case, outcome):
    script = "tests/system/torch/training/deleted_model.py"
    assert run_python(script, case, TARRY_MEMORY_LIMIT=str(48 * 2**20)).split() == outcome
