"""Libraries that keep a list of devices accept this one. The fine-tuning example covers Hugging Face's `kernels`."""

import pytest
import tarry
import torch
import torch.nn.functional as F
from agreement import assert_agrees
from safetensors.torch import load_file, save_file
from torch.nn.attention.flex_attention import flex_attention


def test_safetensors(tmp_path):
    save_file({"x": torch.arange(3, device="tarry") * 2}, tmp_path / "file")
    there, here = load_file(tmp_path / "file", device="tarry")["x"], load_file(tmp_path / "file")["x"]
    assert there.is_tarry and here.is_cpu
    assert there.tolist() == here.tolist() == [0, 2, 4]


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    def program(device):
        qkv = torch.randn(3, 1, 2, 4, 16).to(device).requires_grad_()
        if device == "tarry":
            y = flex_attention(*qkv, score_mod=lambda score, _batch, _head, query, key: score + (query - key))
        else:
            y = F.scaled_dot_product_attention(*qkv, torch.arange(4.0)[:, None] - torch.arange(4))
        return y, torch.autograd.grad(y.square().sum(), qkv)

    tarry.reset_metrics()
    assert_agrees(program)
    assert not tarry.metrics()["fallbacks"]


@pytest.mark.filterwarnings("ignore:tarry runs")
def test_torchvision_ops_under_autocast():
    from torchvision import ops

    def program(device):
        image = torch.randn(1, 2, 8, 8).bfloat16().to(device).requires_grad_()
        boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [3, 3, 7, 7]]).to(device)
        with torch.autocast(device, torch.bfloat16):
            kept = ops.nms(boxes, torch.tensor([0.5, 0.75, 0.25]).bfloat16().to(device), 0.5)
            pooled = ops.roi_align(image, [boxes], 2)
        return kept, pooled, torch.autograd.grad(pooled.sum(), image)

    assert_agrees(program)
