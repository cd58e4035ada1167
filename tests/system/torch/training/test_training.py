"""What a training loop may count on when something goes wrong."""

import pytest
import tarry
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.usefixtures("no_fallbacks")


def model_on(device):
    torch.manual_seed(0)
    return torch.nn.Linear(5, 3).to(device)


def train(model, optimizer, labels):
    device = model.weight.device
    optimizer.zero_grad()
    loss = F.cross_entropy(model(torch.randn(len(labels), 5).to(device)), torch.tensor(labels).to(device))
    loss.backward()
    optimizer.step()
    return loss


def test_a_step_is_launched_once_though_a_subclass_calls_its_base():
    class Clamping(torch.optim.SGD):
        def step(self):
            super().step()
            self.param_groups[0]["params"][0].data.clamp_(-1, 1)

    model = model_on("tarry")
    torch.optim.SGD(model.parameters())  # PyTorch hooks a class when it is first instantiated.
    optimizer = Clamping(model.parameters())
    tarry.sync(wait=True)
    tarry.reset_metrics()
    train(model, optimizer, [0, 1])
    assert tarry.metrics()["executions"] == 1


@pytest.mark.parametrize("reads_the_loss", [True, False])
@pytest.mark.parametrize(
    ("kind", "options"),
    [(torch.optim.SGD, {"momentum": 0.9}), (torch.optim.Adam, {}), (torch.optim.Adam, {"fused": True})],
)
def test_the_weights_survive_a_bad_label(kind, options, reads_the_loss):
    def start(device):
        model = model_on(device)
        optimizer = kind(model.parameters(), lr=0.1, **options)
        for _ in range(3):
            train(model, optimizer, [0, 2, 1, 2])
        return model, optimizer

    def fail(model, optimizer):
        with pytest.raises(IndexError, match=r"target index 7 is out of range") as caught:
            for labels in [[0, 7, 1, 2]] + [[0, 2, 1, 2]] * (0 if reads_the_loss else 20):
                loss = train(model, optimizer, labels)
            loss.item()
        return caught.value.completed_steps

    (actual, optimizer), (expected, reference) = start("tarry"), start("cpu")
    steps = fail(actual, optimizer)
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), check_device=False)
    for pair in ((actual, optimizer), (expected, reference)):
        torch.manual_seed(1)
        train(*pair, [1, 1, 0, 2])
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), check_device=False)
    assert fail(actual, optimizer) == steps + 1


def test_a_bad_index_names_its_line_and_spares_other_tensors():
    table = torch.arange(6.0).view(3, 2).to("tarry")
    rows = table[torch.tensor([1, -4]).to("tarry")]
    with pytest.raises(IndexError, match=r"(?s)index -4 is out of range.*size 3.*test_training\.py:\d+"):
        rows.tolist()
    assert (table + 1).tolist() == [[1, 2], [3, 4], [5, 6]]


def test_running_out_of_memory_spares_other_tensors():
    x = torch.ones(4, device="tarry") * 3
    assert x.sum().item() == 12
    huge = torch.rand(2**36, 2**8, device="tarry").cumsum(1)
    depends, independent = x + huge[-1, -1], x + 1
    with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
        depends.tolist()
    assert (x.tolist(), independent.tolist()) == ([3] * 4, [4] * 4)


def ones(device, *shape, dtype=None):
    return torch.ones(shape, device=device, dtype=dtype)


# Each is valid for `n` = 3, so that the invalid call meets a template.
INVALID = {
    "broadcast": lambda d, n: ones(d, 2, 3) + ones(d, 2, n),
    "in_place_broadcast": lambda d, n: ones(d, 2, 3).add_(ones(d, n)),
    "in_place_cast": lambda d, n: ones(d, 2, dtype=torch.int32).mul_(2 if n == 3 else 0.5),
    "overlap": lambda d, n: ones(d, 1).expand(n - 2).add_(1),
    "matrix_sizes": lambda d, n: ones(d, 2, 3) @ ones(d, n, 2),
    "matrix_dtypes": lambda d, n: ones(d, 2, 2) @ ones(d, 2, 2, dtype=None if n == 3 else torch.float64),
    "dimension": lambda d, n: ones(d, 2, 2).sum(n - 2),
    "cat": lambda d, n: torch.cat([ones(d, 2, 3), ones(d, 2, n)]),
    "channels": lambda d, n: F.conv1d(ones(d, 2, n, 5), ones(d, 2, 3, 2)),
    "window": lambda d, n: F.max_pool2d(ones(d, 2, 6 - n, 6 - n), 3),
    "batch": lambda d, n: torch.ops.aten.nll_loss_forward(ones(d, 3, 2), ones(d, n, dtype=torch.int64), None, 1, -1),
    "overflow": lambda d, n: ones(d, 2, dtype=torch.int8).fill_(40 * n),
    "range": lambda d, n: ones(d, 2).uniform_(n - 3.0, 0.5),
}


@pytest.mark.parametrize("name", INVALID)
def test_an_invalid_call_raises_what_the_cpu_raises_at_once(name):
    with pytest.raises(Exception) as expected:
        INVALID[name]("cpu", 4)
    INVALID[name]("tarry", 3)
    with pytest.raises(expected.type) as actual:
        INVALID[name]("tarry", 4)
    assert str(actual.value) == str(expected.value)


def test_tensors_on_two_devices_do_not_mix():
    with pytest.raises(RuntimeError, match="two devices, tarry:0 and cpu"):
        torch.ones(3, device="tarry") + torch.ones(3)
    with pytest.raises(RuntimeError, match="no device tarry:1"):
        torch.ones(3, device="tarry:1")
