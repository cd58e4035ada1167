"""A U-Net in mixed precision with averaged weights, which resumes from a checkpoint exactly where it was."""

import io

import torch
import torch.nn.functional as F
from torch import nn
from torch.cuda.amp import GradScaler, autocast
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

device = torch.device("cuda", 0)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(2, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout2d(0.2))
        self.up, self.head = nn.ConvTranspose2d(4, 2, 2, 2), nn.Conv2d(4, 2, 1)

    def forward(self, x):
        return self.head(torch.cat([x, self.up(self.down(x))], 1))


def build():
    model = UNet().to(device=device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, foreach=True)
    return {
        "model": model,
        "average": AveragedModel(model, device, multi_avg_fn=get_ema_multi_avg_fn(0.9)),
        "optimizer": optimizer,
        "schedule": torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=10),
        "scaler": GradScaler(init_scale=256),
    }


def train(model, average, optimizer, schedule, scaler):
    for _ in range(2):
        images = torch.randn(4, 2, 4, 4, device=device).contiguous(memory_format=torch.channels_last)
        with autocast():
            loss = F.cross_entropy(model(images), images.argmax(1))
        optimizer.zero_grad(set_to_none=True)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        average.update_parameters(model)
    return average.state_dict()


first = build()
train(**first)
states = {name: part.state_dict() for name, part in first.items()}
torch.save(
    {**states, "rng": torch.cuda.get_rng_state_all(), "device": first["model"].head.bias.device}, file := io.BytesIO()
)
straight = train(**first)

checkpoint = torch.load(io.BytesIO(file.getvalue()), map_location=device, weights_only=False)
second = build()
for name, part in second.items():
    part.load_state_dict(checkpoint[name])
torch.cuda.set_rng_state_all([state.cpu() for state in checkpoint["rng"]])
torch.testing.assert_close(train(**second), straight, rtol=1e-3, atol=1e-4)
