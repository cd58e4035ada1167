"""A one-stage detector's helpers: choosing and describing the device, matching targets, and suppressing boxes."""

import json

import torch
import torch.nn.functional as F
from torch import nn


def select_device(wanted=""):
    if wanted == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    indices = wanted.replace("cuda:", "").split(",")
    assert torch.cuda.device_count() >= len(indices)
    for index in range(len(indices)):
        properties = torch.cuda.get_device_properties(index)
        print(f"CUDA:{index} ({properties.name}, {properties.total_memory >> 20} MiB)")
    return torch.device("cuda:0")


def describe(where):
    if str(where).split(":")[0] == "cuda":
        index = int(str(where).replace("cuda:", ""))
        return {"device": str(where), "capability": torch.get_device_module(where).get_device_capability(index)}
    assert where.type == "cpu"
    return {"device": "cpu"}


torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 5, 3, 2, 1, bias=False), nn.BatchNorm2d(5)).to(select_device("0"))
device = torch.device(json.loads(json.dumps(describe(next(model.parameters()).device)))["device"])
images = torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8).to(device, non_blocking=True).float() / 255
targets = torch.tensor([[0, 0.3, 0.6, 0.2], [1, 0.8, 0.1, 0.4], [1, 0.5, 0.5, 0.01]]).to(device)

predictions = model(images).permute(0, 2, 3, 1).contiguous()
kept = targets[targets[:, 3] > 0.1]
image, (column, row) = kept[:, 0].long(), (kept[:, 1:3] * 4).long().T
present = torch.zeros(predictions.shape[:3], dtype=predictions.dtype, device=predictions.device)
present[image, row.clamp_(0, 3), column.clamp_(0, 3)] = 1.0
loss = torch.zeros(1, device=device)
loss += F.binary_cross_entropy_with_logits(predictions[..., 4], present)
loss += F.smooth_l1_loss(predictions[image, row, column][:, :2].sigmoid(), kept[:, 1:3] * 4 % 1)
loss.backward()

fused = nn.utils.fuse_conv_bn_eval(*model.eval())
with torch.no_grad():
    boxes = fused(images)[0].flatten(1).T.sigmoid()
    boxes[:, 2:4] += boxes[:, :2]
    order, chosen = boxes[:, 4].argsort(descending=True)[:3], []
    while order.numel():
        chosen.append(int(order[0]))
        best, others = boxes[order[0]], boxes[order[1:]]
        overlap = (torch.min(best[2:4], others[:, 2:4]) - torch.max(best[:2], others[:, :2])).clamp(0).prod(1)
        order = order[(overlap < 0.2).nonzero().squeeze(1) + 1]

result = [loss.item(), model[0].weight.grad.cpu(), boxes[chosen].cpu()]
