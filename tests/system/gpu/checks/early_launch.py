"""A repeated step starts while it is being recorded, and a wrong guess changes nothing."""

import copy
import json
import os
import tempfile
import threading
import time

import tarry
import torch
import torch.nn.functional as F
from torch import nn

from checks.support import assert_near, mark

WIDTH, CLASSES, WARM_STEPS = 16, 8, 5


def launches_early():
    """Only one GPU by itself does."""
    disabled = set(os.environ.get("TARRY_CUDA_DISABLE", "").split(","))
    return len(tarry.devices()) == 1 and not {"early_launch", "all"} & disabled


def network(norm=nn.LayerNorm):
    layers = [m for _ in range(4) for m in (nn.Linear(WIDTH, WIDTH), norm(WIDTH), nn.Tanh())]
    return nn.Sequential(*layers, nn.Linear(WIDTH, CLASSES))


def batch(rows=8):
    return torch.randn(rows, WIDTH), torch.randint(CLASSES, (rows,))


class Twins:
    """A model and its optimizer, on the device and on the CPU."""

    def __init__(self, model=None):
        model = model or network()
        self.models = copy.deepcopy(model).to("tarry"), model
        self.optimizers = [torch.optim.SGD(m.parameters(), lr=0.05, momentum=0.5) for m in self.models]

    def run(self, step, inputs=None, **options):
        """Takes a step on both, and compares the numbers that it reads."""
        inputs = inputs or batch()
        got, want = (
            step(model, optimizer, *(x.to(model[0].weight.device) for x in inputs), **options)
            for model, optimizer in zip(self.models, self.optimizers, strict=True)
        )
        assert_near(torch.tensor(got), torch.tensor(want), 1e-4)

    def warm(self, step, steps=WARM_STEPS, wait=False, **options):
        """With `wait`, each step ends before the next begins, as at a mark, so no address depends on timing."""
        for _ in range(steps):
            self.run(step, **options)
            if wait:
                tarry.sync(wait=True)
        tarry.reset_metrics()

    def check(self):
        for got, want in zip(*(model.state_dict().values() for model in self.models), strict=True):
            assert_near(got, want, 1e-4)


def assert_counts(**expected):
    """Compares counters, and resets them."""
    metrics = tarry.metrics()
    if launches_early():
        assert {name: metrics[name] for name in expected} == expected, metrics
    else:
        assert metrics["early_launches"] == metrics["wrong_guesses"] == metrics["early_reads"] == 0
    tarry.reset_metrics()


def read_last(model, optimizer, x, labels, scale=1.0, between=lambda: None):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x * scale), labels)
    between()
    loss.backward()
    optimizer.step()
    return loss.item()


def read_before_backward(model, optimizer, x, labels, scale=1.0):
    loss = F.cross_entropy(model(x), labels) * scale
    value = loss.item()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    assert loss.item() == value
    return value


def read_before_update(model, optimizer, x, labels):
    """As Hugging Face's Trainer does it, with a loss that has no check and a running total."""
    loss = F.mse_loss(model(x), F.one_hot(labels, CLASSES).float())
    loss.backward()
    flags = [bool(loss.isnan()), bool(loss.isinf())]
    model.total += loss.detach()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    optimizer.zero_grad()
    return [1.0, *map(float, flags)]


@torch.no_grad()
def infer(model, _, x, labels):
    return F.cross_entropy(model(x), labels).item()


def early_training():
    twins = Twins()
    twins.warm(read_last, wait=True)
    mark("loss read last")
    twins.run(read_last)
    mark("checking")
    metrics = tarry.metrics()
    assert not metrics["early_launches"] or 3 * metrics["ops_before_launch"] < metrics["recorded_ops"]
    assert_counts(early_launches=1, early_reads=1, wrong_guesses=0, executions=1)

    def hold_up(*_):
        """Gives the device's thread time to issue what it has, and ends the phase without a cut."""
        time.sleep(0.5)
        if journal := os.environ.get("SIM_GPU_JOURNAL"):
            with open(journal, "a") as file:
                print(json.dumps({"what": "mark", "name": "checking"}), file=file)

    mark("halfway through the forward pass")
    with twins.models[0][len(twins.models[0]) // 2].register_forward_pre_hook(hold_up):
        twins.run(read_last)
    twins.check()


def early_reads_within_a_step():
    for step, reads, norm in ((read_before_backward, 2, nn.LayerNorm), (read_before_update, 2, nn.BatchNorm1d)):
        model = network(norm)
        model.register_buffer("total", torch.ones(()))
        twins = Twins(model)
        twins.warm(step, steps=7, wait=True)
        mark(step.__name__)
        twins.run(step)
        mark("checking")
        assert_counts(early_launches=1, early_reads=reads, wrong_guesses=0, executions=1, graphs_compiled=0)
        twins.check()


def early_inference_at_several_sizes():
    twins, sizes = Twins(), (3, 4, 5)
    for rows in sizes * 3:
        twins.run(infer, batch(rows))
    tarry.reset_metrics()
    mark("inference")
    for rows in sizes[::-1]:
        twins.run(infer, batch(rows))
    mark("checking")
    assert_counts(early_launches=3, wrong_guesses=0, executions=3)


def early_launch_with_other_inputs():
    """A scalar that has never changed does, and then two models of one shape take turns."""
    for step in (read_last, read_before_backward):
        first, second = Twins(), Twins()
        first.warm(step)
        for scale in (2.0, 3.0, 1.0):
            first.run(step, scale=scale)
        for twins in (first, second) * 4:
            twins.run(step)
        tarry.reset_metrics()
        first.run(step)
        second.run(step)
        assert_counts(early_launches=2, wrong_guesses=0)
        first.check()
        second.check()


def early_launch_with_late_inputs():
    """The labels are uploaded after the forward pass and kept, so they lie elsewhere in each step."""
    kept = []

    def step(model, optimizer, x, labels):
        optimizer.zero_grad()
        logits = model(x)
        kept.append(labels.to(x.device))
        loss = F.cross_entropy(logits, kept[-1])
        loss.backward()
        optimizer.step()
        return loss.item()

    twins = Twins()
    for turn in range(9):
        mark("late inputs" if turn == 8 else "warming")
        x, labels = batch()
        twins.run(step, (x,), labels=labels)
    mark("checking")
    twins.check()


def wrong_guesses():
    twins = Twins()
    twins.warm(read_last)
    used = torch.tarry.memory_allocated()

    def with_penalty(model, optimizer, x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x * 1.0), labels) + model[0].weight.square().sum()
        loss.backward()
        optimizer.step()
        return loss.item()

    def keeping_logits(model, optimizer, x, labels):
        optimizer.zero_grad()
        logits = model(x * 1.0)
        F.cross_entropy(logits, labels).backward()
        optimizer.step()
        return logits.tolist()

    def given_up(model, optimizer, x, labels):
        """The guess meets a bad label, but the program never asks for that loss."""
        if not x.is_cpu:
            F.cross_entropy(model(x * 1.0), labels).backward()
            optimizer.zero_grad()
        tarry.sync(wait=True)
        return 1.0

    bad = torch.randn(8, WIDTH), torch.full((8,), CLASSES)
    for step, inputs in ((with_penalty, None), (keeping_logits, None), (given_up, bad)):
        twins.run(step, inputs)
        assert_counts(early_launches=0, wrong_guesses=1)
        twins.warm(read_last, steps=2)
    assert torch.tarry.memory_allocated() == used
    twins.check()


def wrong_guesses_back_off():
    """The work is the same in each turn, but another result is kept in every second one."""
    model, x = network().to("tarry"), torch.randn(8, WIDTH)
    turns = 80
    with torch.no_grad():
        for kept in (2, 2, 5, 5) * (turns // 4):
            hidden = model[:kept](x.to("tarry"))
            assert model[kept:](hidden).sum().isfinite().item()
    wrong = tarry.metrics()["wrong_guesses"]
    assert wrong <= turns // 4 and (wrong > 0) == launches_early(), wrong


def faults_in_early_stages():
    bad = torch.randn(8, WIDTH), torch.full((8,), CLASSES)
    for step in (read_last, read_before_backward):
        twins = Twins()
        twins.warm(step)
        # Labels that are made on the device cannot be foreseen to fail.
        x, labels = bad[0].to("tarry"), bad[1].float().to("tarry").sqrt().square().round().long()
        tarry.sync(wait=True)
        try:
            step(twins.models[0], twins.optimizers[0], x, labels)
        except IndexError:
            pass
        else:
            raise AssertionError("a bad label went unnoticed")
        twins.check()
        twins.warm(step)
        twins.run(step)
        assert_counts(early_launches=1, wrong_guesses=0)
        twins.check()


def interruptions_of_early_stages():
    """Another thread, a sync or a wait comes between the forward and the backward pass."""
    twins, counter = Twins(), torch.zeros(3).to("tarry")

    def in_another_thread():
        thread = threading.Thread(target=lambda: counter.add_(1).cpu())
        thread.start()
        thread.join()

    for between in (in_another_thread, tarry.sync, tarry.metrics):
        twins.warm(read_last, steps=3)
        twins.run(read_last, between=between)
    assert counter.tolist() == [2, 2, 2]
    twins.check()


def other_work_during_a_faulty_guess():
    """A small read and an export run between two stages, after the guess has met a label that is never used."""
    twins, other = Twins(), torch.ones(2**18).to("tarry")
    x, labels = batch()

    def read_something():
        large = other + 1
        assert (torch.full((2,), 3).to("tarry")[torch.ones(1, dtype=torch.long).to("tarry")] + 1).item() == 4
        del large

    def export():
        with tempfile.TemporaryDirectory() as directory:
            tarry.export(lambda y: y * 2, (x.to("tarry"),), f"{directory}/model.tarry")

    for between in (read_something, export):
        twins.warm(read_last)
        twins.optimizers[0].zero_grad()
        F.cross_entropy(twins.models[0](x.to("tarry") * 1.0), (labels + CLASSES).to("tarry")).backward()
        twins.optimizers[0].zero_grad()
        between()
        tarry.sync(wait=True)
        assert_counts(wrong_guesses=1)
        twins.run(read_last)
    twins.check()


def early_launch_is_deterministic():
    """Steps that are launched early give the bits of those that follow no read, and so are not."""
    model, batches = network(), [batch() for _ in range(6)]

    def train(reads):
        moved = copy.deepcopy(model).to("tarry")
        optimizer, losses = torch.optim.SGD(moved.parameters(), lr=0.1), []
        for x, labels in batches:
            optimizer.zero_grad()
            loss = F.cross_entropy(moved(x.to("tarry")), labels.to("tarry"))
            loss.backward()
            optimizer.step()
            losses.append(loss.item() if reads else loss.detach())
        return [float(loss) for loss in losses], [parameter.tolist() for parameter in moved.parameters()]

    torch.use_deterministic_algorithms(True)
    try:
        late = train(reads=False)
        assert_counts(early_launches=0)
        assert train(reads=True) == late
        assert_counts(early_launches=len(batches) - 1, wrong_guesses=0)
    finally:
        torch.use_deterministic_algorithms(False)


def early_launch_holds_no_more_memory():
    """The gradients of one step are freed before the next begins, though nothing has waited for its end."""
    model = nn.Sequential(nn.Linear(WIDTH, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, CLASSES))
    twins, peaks = Twins(model), []
    twins.warm(read_last)
    for waits in (True, False):
        tarry.reset_metrics()
        for _ in range(3):
            twins.run(read_last)
            if waits:
                tarry.sync(wait=True)
        peaks.append(tarry.metrics()["peak_bytes"])
    # The batch and the loss of the step before may still be there.
    assert peaks[1] <= peaks[0] + 1024


CHECKS = (
    early_launch_is_deterministic,
    early_launch_holds_no_more_memory,
    early_training,
    early_reads_within_a_step,
    early_inference_at_several_sizes,
    early_launch_with_other_inputs,
    early_launch_with_late_inputs,
    wrong_guesses,
    wrong_guesses_back_off,
    faults_in_early_stages,
    other_work_during_a_faulty_guess,
    interruptions_of_early_stages,
)
