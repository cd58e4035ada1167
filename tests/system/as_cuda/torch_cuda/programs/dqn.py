"""Deep Q-learning in a corridor, with a replay buffer of small tensors on the device."""

import collections
import random

import torch
from torch import nn

device = torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")
random.seed(0)
torch.manual_seed(0)
if device.type == "cuda":
    torch.cuda.manual_seed(0)
policy, target = (nn.Linear(3, 2, bias=False).to(device) for _ in range(2))
target.load_state_dict(policy.state_dict())
optimizer = torch.optim.AdamW(policy.parameters(), lr=0.1, amsgrad=True)
memory = collections.deque(maxlen=50)


def observe(place):
    return torch.tensor([[float(i == place) for i in range(3)]], device=device)


def learn():
    states, actions, rewards, following = zip(*random.sample(memory, 8), strict=True)
    goes_on = torch.tensor([state is not None for state in following], device=device, dtype=torch.bool)
    later = torch.zeros(8, device=device)
    with torch.no_grad():
        later[goes_on] = target(torch.cat([state for state in following if state is not None])).max(1).values
    values = policy(torch.cat(states)).gather(1, torch.cat(actions))
    optimizer.zero_grad()
    nn.SmoothL1Loss()(values, (torch.cat(rewards) + 0.8 * later).unsqueeze(1)).backward()
    nn.utils.clip_grad_value_(policy.parameters(), 100)
    optimizer.step()
    target.load_state_dict(
        {name: value.lerp(policy.state_dict()[name], 0.5) for name, value in target.state_dict().items()}
    )


for step in range(50):
    place = random.randrange(3)
    state = observe(place)
    if random.random() < 0.7:
        action = torch.tensor([[random.randrange(2)]], device=device)
    else:
        with torch.no_grad():
            action = policy(state).max(1).indices.view(1, 1)
    place = max(0, place + 2 * action.item() - 1)
    reward = torch.tensor([float(place == 3)], device=device)
    memory.append((state, action, reward, None if place == 3 else observe(place)))
    if step >= 25:
        learn()
assert policy(observe(2)).argmax().item() == 1 and policy.weight.is_cuda
