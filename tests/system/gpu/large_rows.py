"""Losses and norms at real sizes, each half under its own mark. It is for counting, with SIM_GPU_SAMPLE set."""

import torch
import torch.nn.functional as F
from checks.support import mark

TOKENS, WIDTH, VOCABULARY = 8192, 768, 50257


def zeros(*shape, dtype=torch.float32):
    """Made on the host, so that it is no constant."""
    return torch.zeros(shape, dtype=dtype).to("tarry")


def language_model(smoothing):
    """The loss as Hugging Face computes it."""
    states, weight = zeros(8, TOKENS // 8, WIDTH).requires_grad_(), zeros(VOCABULARY, WIDTH).requires_grad_()
    ids = zeros(8, TOKENS // 8, dtype=torch.int64)
    mark(f"loss_{smoothing}")
    with torch.autocast("tarry", torch.bfloat16):
        labels = F.pad(ids, (0, 1), value=-100)[:, 1:].flatten()
        loss = F.cross_entropy(F.linear(states, weight).float().view(-1, VOCABULARY), labels, label_smoothing=smoothing)
    loss.backward()
    mark("between")


def norm(function, parameters):
    x, gradient = zeros(TOKENS, WIDTH).requires_grad_(), zeros(TOKENS, WIDTH)
    weights = [zeros(WIDTH).requires_grad_() for _ in range(parameters)]
    mark(f"{function.__name__}_forward")
    y = function(x, [WIDTH], *weights)
    mark(f"{function.__name__}_backward")
    y.backward(gradient)
    mark("between")


if __name__ == "__main__":
    language_model(0)
    language_model(0.1)
    norm(F.layer_norm, 2)
    norm(F.rms_norm, 1)
