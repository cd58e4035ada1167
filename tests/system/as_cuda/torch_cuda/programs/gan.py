"""A small GAN with a gradient penalty, in the old style of tensor types and Variables."""

import numpy as np
import torch
from torch import nn
from torch.autograd import Variable

cuda = torch.cuda.is_available()
Tensor = torch.cuda.FloatTensor if cuda else torch.FloatTensor
torch.manual_seed(0)
random = np.random.default_rng(0)


class Generator(nn.Module):
    def __init__(self, gpu_count):
        super().__init__()
        self.gpu_count = gpu_count
        self.main = nn.Sequential(nn.ConvTranspose2d(4, 1, 4), nn.Tanh())

    def forward(self, z):
        if z.is_cuda and self.gpu_count > 1:
            return nn.parallel.data_parallel(self.main, z, range(self.gpu_count))
        return self.main(z)


generator = Generator(2)
critic = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.LeakyReLU(0.2, inplace=True), nn.Linear(8, 1))
if cuda:
    generator.cuda()
    critic.cuda()
optimizers = [torch.optim.Adam(module.parameters(), 0.03, (0.5, 0.999)) for module in (generator, critic)]
means = []
for _ in range(12):
    real = Variable(torch.full((8, 1, 4, 4), 0.9).type(Tensor))
    fake = generator(Variable(Tensor(random.normal(0, 1, (8, 4, 1, 1)))))
    share = Tensor(8, 1, 1, 1).uniform_()
    between = (share * real.data + (1 - share) * fake.data).requires_grad_(True)
    ones = Variable(Tensor(8, 1).fill_(1.0), requires_grad=False)
    (slopes,) = torch.autograd.grad(critic(between), between, ones, create_graph=True)
    penalty = (slopes.view(8, -1).norm(2, dim=1) - 1).pow(2).mean()
    optimizers[1].zero_grad()
    (critic(fake.detach()).mean() - critic(real).mean() + penalty).backward()
    optimizers[1].step()
    optimizers[0].zero_grad()
    (-critic(fake).mean()).backward()
    optimizers[0].step()
    means.append(fake.data.cpu().numpy().mean())
assert isinstance(fake, torch.cuda.FloatTensor) and means[-1] > means[0] + 0.1, means
