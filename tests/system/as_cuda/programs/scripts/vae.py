"""A variational autoencoder whose loader has a worker and pins its batches, and which saves a grid of images."""

import argparse
import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision.utils import save_image

parser = argparse.ArgumentParser()
parser.add_argument("--no-cuda", action="store_true")
args = parser.parse_args()
args.cuda = not args.no_cuda and torch.cuda.is_available()
device = torch.device("cuda" if args.cuda else "cpu")
torch.manual_seed(1)

images = torch.rand(16, 1, 4, 4)
loader = torch.utils.data.DataLoader(images, 8, shuffle=True, num_workers=1, pin_memory=args.cuda)
encoder, decoder = nn.Linear(16, 4).to(device), nn.Sequential(nn.Linear(2, 16), nn.Sigmoid()).to(device)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=0.01)

losses = []
for _ in range(2):
    for batch in loader:
        assert batch.is_pinned() == args.cuda
        batch = batch.to(device, non_blocking=True).flatten(1)
        mean, log_variance = encoder(batch).chunk(2, dim=1)
        rebuilt = decoder(mean + torch.randn(mean.size()).to(device) * log_variance.mul(0.5).exp_())
        divergence = 0.5 * (mean**2 + log_variance.exp() - log_variance - 1).sum()
        loss = F.binary_cross_entropy(rebuilt, batch, reduction="sum") + divergence
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

with torch.no_grad():
    samples = decoder(torch.randn(4, 2).to(device)).view(4, 1, 4, 4)
save_image(samples, file := io.BytesIO(), format="png", nrow=2, normalize=True)
result = [losses, samples.cpu(), np.array(Image.open(file)).shape]
