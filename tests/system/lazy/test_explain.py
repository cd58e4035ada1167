"""tarry.explain() names the user's line, and says why work was cut and compiled there."""

import inspect
import re

import pytest
import tarry
import torch
from torch import nn


def report_on(marker):
    """What the report says about the caller's line that ends in the comment `marker`."""
    lines, first = inspect.getsourcelines(inspect.currentframe().f_back.f_code)
    (number,) = (first + i for i, line in enumerate(lines) if line.rstrip().endswith(f"# {marker}"))
    return "\n".join(re.findall(rf"^{re.escape(__file__)}:{number}\b.*(?:\n  .*)*", tarry.explain(), re.MULTILINE))


def test_a_training_step_is_optimised_and_fused():
    net = nn.Sequential(nn.Linear(19, 23), nn.Tanh(), nn.Linear(23, 5)).to("tarry")
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        net(torch.randn(11, 19).to("tarry")).square().mean().backward()
        optimizer.step()  # here
    report = report_on("here")
    assert "Cut 4 times at the end of a training step" in report
    assert "once to optimise it because it repeats" in report
    assert "Fused addmm + tanh" in report


def test_the_first_other_operation_is_named():
    x = torch.ones(131).to("tarry")
    for function in (torch.cos, torch.sin):
        function(x.neg().neg()).cpu()  # here
    assert "other operations (number 3 was aten::sin instead of aten::cos)" in report_on("here")


def test_each_kind_of_change_is_named():
    x, y = torch.ones(2, 137, 137).to("tarry").unbind()
    x, y, kept = x.clone(), y.clone(), []
    tarry.sync()

    def run(a, b, dim=0, keep=False):
        product = a * b
        kept.append(product if keep else None)
        total = product.cumsum(dim)
        del product
        total.cpu()  # here
        return report_on("here")

    assert "because it was new" in run(x, y)
    assert "its operations were connected differently" in run(x, x)
    assert "changed (in aten::cumsum)" in run(x, x, dim=1)
    assert "other tensors were alive at the cut (2 results instead of 1)" in run(x, x, dim=1, keep=True)
    small = torch.ones(139, 3)
    assert "sizes changed (aten::mul.Tensor took f32[139, 3] instead of f32[137, 137])" in run(*[small.to("tarry")] * 2)
    assert "a dtype changed" in run(*[small.double().to("tarry")] * 2)


@pytest.mark.filterwarnings("ignore:tarry runs")
def test_a_fallback_is_named_where_it_cuts():
    (torch.arange(9.0).to("tarry") - 4).hash_tensor()  # here
    tarry.reset_metrics()
    assert ", where aten::hash_tensor falls back\n  Cut once to read a value back." in report_on("here")
    assert f"  aten::hash_tensor at {__file__}:" in tarry.explain()


def test_a_library_is_named_after_the_users_line():
    from torchvision.ops import remove_small_boxes

    remove_small_boxes(torch.rand(5, 4).to("tarry"), 0.1)  # here
    assert re.search(r":\d+, in torchvision/ops/boxes.py:\d+\n  Cut once to read a value back", report_on("here"))


def test_automatic_cuts_give_their_reason():
    x = torch.zeros(3, device="tarry", requires_grad=True)
    for _ in range(4):
        x.exp().sum().backward()  # rounds
    total = x.detach().clone()
    for _ in range(8200):
        total += 1  # length
    tarry.sync()
    assert "between micro-batches" in report_on("rounds")
    assert "because the recorded work grew long" in report_on("length")
