"""`grouped_mm` agrees with the CPU's, whatever the sizes of the groups."""

import pytest
import tarry
import torch
import torch.nn.functional as F
from agreement import assert_agrees

pytestmark = pytest.mark.usefixtures("no_fallbacks")

SHAPES = {"rows": ((12, 8), (3, 8, 4)), "contraction": ((8, 12), (12, 4)), "columns": ((3, 4, 8), (8, 12))}


def product(device, shapes, offsets):
    a, b = (torch.randn(shape).to(device).requires_grad_() for shape in shapes)
    result = F.grouped_mm(a, b, offs=torch.tensor(offsets, dtype=torch.int32).to(device))
    return result, torch.autograd.grad(result.square().sum(), (a, b))


@pytest.mark.parametrize("form", SHAPES)
@pytest.mark.parametrize("offsets", [(4, 8, 12), (1, 2, 12), (0, 0, 12), (12, 12, 12), (5, 5, 12)])
def test_values_and_gradients(form, offsets):
    assert_agrees(lambda device: product(device, SHAPES[form], offsets))


def test_fewer_rows_than_groups():
    assert_agrees(lambda device: product(device, ((2, 8), (5, 8, 4)), (0, 1, 1, 1, 2)))


def test_rows_in_no_group_are_zero_and_spoil_nothing():
    a = torch.tensor([[1.0], [2.0], [torch.nan]], device="tarry")
    offsets = torch.tensor([1, 2], dtype=torch.int32, device="tarry")
    with torch.inference_mode():
        assert F.grouped_mm(a, a[:2, None] * 10, offs=offsets).tolist() == [[10], [40], [0]]
        assert F.grouped_mm(a.T, a, offs=offsets).flatten().tolist() == [1, 4]


def test_new_offsets_compile_nothing():
    compiled = []
    for first in range(12):
        product("tarry", SHAPES["rows"], (first, 11, 12))[0].tolist()
        compiled.append(tarry.metrics()["graphs_compiled"])
    assert compiled[4] == compiled[-1]


def test_offsets_must_match_the_matrices():
    with pytest.raises(RuntimeError, match="one offset for each matrix"):
        product("tarry", SHAPES["rows"], (4, 12))
