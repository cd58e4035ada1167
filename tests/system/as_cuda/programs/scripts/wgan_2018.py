"""A Wasserstein GAN with a gradient penalty, as one was written in 2018."""

import numpy as np
import torch
from torch import autograd, nn
from torch.autograd import Variable

cuda = torch.cuda.is_available()
Tensor = torch.cuda.FloatTensor if cuda else torch.FloatTensor
torch.manual_seed(0)
np.random.seed(0)

generator = nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16, 0.8), nn.Tanh(), nn.Unflatten(1, (1, 4, 4)))
critic = nn.Sequential(nn.Conv2d(1, 2, 3), nn.LeakyReLU(0.2, inplace=True), nn.Flatten(), nn.Linear(8, 1, bias=False))
one = torch.FloatTensor([1])
if cuda:
    generator.cuda()
    critic.cuda(0)
    one = one.cuda(0, non_blocking=True)
optimizers = [torch.optim.SGD(net.parameters(), 0.01, momentum=0.5) for net in (critic, generator)]
real = Variable(Tensor(1))
history = np.zeros(2)

for step in range(2):
    batch = torch.rand(4, 1, 4, 4).double()
    real.resize_(batch.size()).copy_(batch)
    fake = generator(Variable(Tensor(np.random.normal(0, 1, (4, 3)))))
    critic.zero_grad()
    critic(real).mean(0).backward(one * -1)
    critic(Variable(fake.data)).mean(0).backward(one)

    share = torch.rand(4, 1, 1, 1)
    if "cuda" in str(real.type()):
        share = share.cuda(real.get_device())
    between = Variable(share * real.data + (1 - share) * fake.data, requires_grad=True)
    ones = Variable(Tensor(4, 1).fill_(1.0), requires_grad=False)
    slopes = autograd.grad(critic(between), between, ones, create_graph=True, only_inputs=True)[0]
    penalty = ((slopes.view(4, -1).norm(2, dim=1) - 1) ** 2).mean()
    penalty.backward()
    optimizers[0].step()
    for p in critic.parameters():
        p.data.clamp_(-0.3, 0.3)

    generator.zero_grad()
    nn.MSELoss(size_average=False)(critic(fake), torch.ones(4, 1).type(fake.data.type())).backward()
    optimizers[1].step()
    history[step] = penalty.data

result = [history, [p.data.cpu().numpy() for p in generator.parameters()]]
