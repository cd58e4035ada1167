"""`linear` is one op where no gradient is wanted."""

import pytest
import tarry
import torch
import torch.nn.functional as F


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_is_recorded_as_one_op(mode, dtype):
    for shapes in [((3, 7), (5, 7), (5,)), ((2, 1, 3, 7), (5, 7)), ((7,), (5, 7))]:
        operands = [torch.randn(shape, dtype=dtype) for shape in shapes]
        there = [x.to("tarry") for x in operands]
        tarry.sync()
        tarry.reset_metrics()
        with mode():
            actual = F.linear(*there).cpu()
        assert tarry.metrics()["recorded_ops"] == 1
        torch.testing.assert_close(actual, F.linear(*operands))


def test_a_bias_alone_gets_its_gradient():
    bias = torch.zeros(5, device="tarry", requires_grad=True)
    F.linear(torch.ones(3, 7, device="tarry"), torch.ones(5, 7, device="tarry"), bias).sum().backward()
    assert bias.grad.tolist() == [3] * 5


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_sizes_that_do_not_match_raise_pytorchs_error(mode):
    with mode(), pytest.raises(RuntimeError, match="cannot be multiplied"):
        F.linear(torch.ones(3, 7, device="tarry"), torch.ones(5, 6, device="tarry"))
