"""A radiance field that samples its rays twice, and makes all of its tensors on the default device."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

np.random.seed(0)
torch.manual_seed(0)
field = nn.Sequential(nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 4))
if torch.cuda.is_available():
    torch.set_default_device("cuda")
field.to(torch.get_default_device())
optimizer = torch.optim.RMSprop(field.parameters(), 1e-3)

columns, rows = torch.meshgrid(torch.linspace(-1, 1, 3), torch.linspace(-1, 1, 3), indexing="xy")
rays = F.normalize(torch.stack([columns, rows, -torch.ones_like(rows)], -1).reshape(-1, 3), dim=-1)
picture = torch.tensor(np.random.rand(9, 3), dtype=torch.float32)


def render(directions, depths):
    angles = (directions[:, None] * depths[..., None])[..., None] * 2.0 ** torch.arange(2)
    raw = field(torch.cat([angles.sin(), angles.cos()], -1).flatten(2))
    gaps = torch.cat([depths.diff(), torch.tensor([1e10]).expand(len(depths), 1)], -1)
    opacity = 1 - torch.exp(-F.softplus(raw[..., 3]) * gaps)
    weights = opacity * torch.cumprod(torch.cat([torch.ones(len(depths), 1), 1 - opacity + 1e-10], -1), -1)[:, :-1]
    return (weights[..., None] * raw[..., :3].sigmoid()).sum(1), weights


for _ in range(2):
    chosen = np.random.choice(9, 4, replace=False)
    coarse = torch.linspace(1, 2, 5).expand(4, 5)
    _, weights = render(rays[chosen], coarse)
    bins = torch.searchsorted(weights.detach().cumsum(-1), torch.tensor([[0.2, 0.5]] * 4), right=True)
    depths, _ = torch.sort(torch.cat([coarse, coarse.gather(1, bins.clamp(max=4)) + 0.1], -1))
    loss = F.mse_loss(render(rays[chosen], depths)[0], picture[chosen])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

result = [(-10 * loss.log() / torch.log(torch.tensor([10.0]))).item(), depths.cpu()]
