"""A physics-informed network for u'' = -u, in doubles on the default device, fitted with L-BFGS."""

import numpy as np
import torch
from torch import nn

np.random.seed(0)
torch.set_default_tensor_type("torch.cuda.DoubleTensor" if torch.cuda.is_available() else "torch.DoubleTensor")
net = nn.Sequential(nn.Linear(1, 6), nn.Tanh(), nn.Linear(6, 1))
nn.utils.vector_to_parameters(torch.Tensor(np.random.randn(19)), net.parameters())
x = torch.linspace(0, 1, 8)[:, None].requires_grad_()
assert x.is_cuda == torch.cuda.is_available()
optimizer = torch.optim.LBFGS(net.parameters(), max_iter=3, history_size=2, line_search_fn="strong_wolfe")
losses = []


def derivative(u):
    return torch.autograd.grad(u, x, torch.ones(u.shape), create_graph=True)[0]


def closure():
    optimizer.zero_grad()
    u = net(x)
    slope = derivative(u)
    loss = (derivative(slope) + u).square().mean() + u[0, 0] ** 2 + (slope[0, 0] - torch.Tensor([1.0])).square().sum()
    loss.backward()
    losses.append(float(loss.detach()))
    return loss


optimizer.step(closure)
result = [losses, net(x).detach().cpu().numpy()]
