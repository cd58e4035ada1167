"""Meta-learning with torch.func, on tasks that are moved to the GPU inside the transformed function."""

import torch
from torch import nn
from torch.func import functional_call, grad, jacrev, vmap

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1)).to(device)
weights = {name: p.detach() for name, p in net.named_parameters()}
inputs = torch.randn(3, 5, 1)
outputs = inputs.sin() * torch.rand(3, 1, 1)


def error(weights, x, y):
    return (functional_call(net, weights, x.to(device)) - y.to(device, torch.float)).square().mean()


def error_after_adapting(weights, x, y):
    slopes = grad(error)(weights, x[:3], y[:3])
    return error({name: weights[name] - 0.1 * slopes[name] for name in weights}, x[3:], y[3:])


moved = vmap(lambda x: x.to(device))(inputs)
slopes = vmap(grad(error_after_adapting), (None, 0, 0))(weights, inputs, outputs)
sensitivity = jacrev(lambda x: net(x.to(device)))(inputs[0, 0])
result = [{name: slope.mean(0).cpu() for name, slope in slopes.items()}, sensitivity.detach(), moved.cpu()]
