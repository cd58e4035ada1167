"""A seeded sample of the sweep, and proof that its judge can fail."""

import pytest
import torch
from judge import judge
from sample import Sample


def test_the_quick_plan_meets_only_listed_exceptions(run_python):
    table = run_python("tests/opinfo/sweep.py", "--plan", "quick", sharding="auto")
    assert "| families | gpu-always | float32 |" in table


@pytest.mark.parametrize(
    ("on_the_device", "verdict", "details"),
    [
        pytest.param(lambda x: x * 2, "lowered", "", id="right"),
        pytest.param(lambda x: x * 2.001, "wrong", "result 0", id="value"),
        pytest.param(lambda x: x + x.detach(), "wrong", "gradient 0", id="gradient"),
        pytest.param(lambda x: x.double() * 2, "wrong", "float64", id="dtype"),
        pytest.param(lambda x: x[None] * 2, "wrong", "(1, 2, 3)", id="shape"),
        pytest.param(lambda x: (x.T * 2).contiguous().T, "wrong", "strides", id="strides"),
        pytest.param(
            lambda x: x * 2 + x.detach().hash_tensor().long() * 0, "fallback", "aten::hash_tensor", id="fallback"
        ),
        pytest.param(lambda x: x @ x, "error", "RuntimeError", id="error"),
    ],
)
def test_the_judge_notices(on_the_device, verdict, details):
    x = torch.arange(6.0).view(2, 3).requires_grad_()
    outcome = judge(Sample.of(lambda x: x * 2 if x.is_cpu else on_the_device(x), x))
    assert outcome[0] == verdict
    assert details in outcome[1]


def test_the_judge_tells_distributions_apart():
    assert judge(Sample.of(torch.randn_like, torch.empty(200)))[0] == "lowered"
    assert judge(Sample.of(lambda x: torch.randn_like(x) * (1 if x.is_cpu else 1.3), torch.empty(200)))[0] == "wrong"
