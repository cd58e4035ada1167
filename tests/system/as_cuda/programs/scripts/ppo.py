"""Proximal policy optimisation in one file, with rollout buffers on the device and deterministic algorithms."""

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

np.random.seed(1)
torch.manual_seed(1)
torch.backends.cudnn.deterministic = True
torch.use_deterministic_algorithms(True)
device = torch.device("cuda")
STEPS, WORLDS = 3, 8

agent = nn.Linear(3, 3).to(device)
nn.init.orthogonal_(agent.weight, 0.1)
optimizer = torch.optim.Adam(agent.parameters(), lr=0.05, eps=1e-5)
observations = torch.zeros((STEPS, WORLDS, 3)).to(device)
actions, log_probs, rewards, values = (torch.zeros((STEPS, WORLDS)).to(device) for _ in range(4))


def act(observation, action=None):
    output = agent(observation)
    policy = Categorical(logits=output[:, :2])
    action = policy.sample() if action is None else action
    return action, policy.log_prob(action), policy.entropy(), output[:, 2]


for _ in range(6):
    for step in range(STEPS):
        observations[step] = torch.Tensor(np.random.rand(WORLDS, 3)).to(device)
        with torch.no_grad():
            action, log_probs[step], _, values[step] = act(observations[step])
        actions[step] = action
        rewards[step] = torch.tensor(action.cpu().numpy() == 1).to(device)

    advantages, running = torch.zeros_like(rewards).to(device), 0
    for t in reversed(range(STEPS)):
        following = values[t + 1] if t + 1 < STEPS else 0
        advantages[t] = running = rewards[t] + 0.1 * following - values[t] + 0.05 * running
    for rows in np.split(np.random.permutation(STEPS * WORLDS), 2):
        _, log_prob, entropy, value = act(observations.reshape(-1, 3)[rows], actions.long().view(-1)[rows])
        ratio, advantage = (log_prob - log_probs.view(-1)[rows]).exp(), advantages.view(-1)[rows]
        loss = torch.max(-advantage * ratio, -advantage * ratio.clamp(0.8, 1.2)).mean() - 0.01 * entropy.mean()
        loss += 0.5 * (value - (advantages + values).view(-1)[rows]).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
        optimizer.step()

assert agent(torch.full((3,), 0.5, device=device))[:2].softmax(0)[1] > 0.7
