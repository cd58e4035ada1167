"""Programs of other kinds than the library models: unusual layers, searches, and loops that read at every turn."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads.base import Size, Workload, training
from workloads.models import generation


def volumes(device: str, size: Size) -> Workload:
    """Segments scans with grouped, dilated and transposed 3-D convolutions."""
    width, shape = size.pick((8, (1, 4, 6, 6)), (24, (2, 14, 30, 26)), (64, (4, 64, 96, 96)))
    model = nn.Sequential(
        nn.Conv3d(1, width, 3, padding=1), nn.SiLU(),
        nn.Conv3d(width, 2 * width, 3, stride=2, padding=1, groups=4), nn.GroupNorm(4, 2 * width), nn.SiLU(),
        nn.Conv3d(2 * width, 2 * width, 3, padding=2, dilation=2), nn.SiLU(),
        nn.Conv3d(2 * width, 2 * width, 3, padding=1, groups=2 * width), nn.SiLU(),
        nn.ConvTranspose3d(2 * width, width, 4, stride=2, padding=1, groups=2), nn.SiLU(),
        nn.Conv3d(width, 3, 1),
    )  # fmt: skip
    batches = [(torch.randn(shape).unsqueeze(1), torch.randint(3, shape)) for _ in range(4)]
    return training(model, F.cross_entropy, batches, device, torch.optim.Adam, lr=1e-3)


def policy_rollout(device: str, size: Size) -> Workload:
    """An actor and a critic play an episode in an environment on the host, which needs each action at once."""
    senses, choices, turns = 11, 5, size.pick(3, 50, 50)

    def network(outputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(senses, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))

    model = nn.ModuleDict({"actor": network(choices), "critic": network(1)}).to(device)
    effects = torch.randn(choices, senses).numpy()

    def objective(noise: Tensor) -> Tensor:
        state, scores = np.ones(senses, np.float32), []
        for draws in noise:
            seen = torch.tensor(state, device=device)
            policy = torch.distributions.Categorical(logits=model["actor"](seen))
            action = (policy.probs / draws).argmax()  # A sample, and the same one on every device.
            scores.append(policy.log_prob(action) + model["critic"](seen))
            state = np.tanh(state + effects[action.item()])
        return torch.cat(scores).mean()

    return Workload(objective, [(torch.empty(turns, choices).exponential_(),) for _ in range(4)], device, model=model)


def beam_search(device: str, size: Size) -> Workload:
    """A small GPT-2 keeps four beams, by the library's own loop."""
    from transformers import GPT2Config, GPT2LMHeadModel

    width, layers, vocabulary, tokens = size.pick((64, 1, 301, 3), (256, 4, 8000, 20), (768, 12, 50257, 40))
    config = GPT2Config(
        n_embd=width, n_layer=layers, n_head=width // 64, vocab_size=vocabulary, bos_token_id=0, eos_token_id=0
    )
    model = GPT2LMHeadModel(config).to(device).eval()

    def objective(ids: Tensor) -> Tensor:
        options: dict[str, Any] = {"min_new_tokens": tokens, "max_new_tokens": tokens, "num_beams": 4}
        return model.generate(ids, attention_mask=torch.ones_like(ids), pad_token_id=0, **options).float().mean()

    return Workload(objective, [(torch.randint(1, vocabulary, (2, n)),) for n in (7, 12)], device, model=model)


def generate_bfloat16(device: str, size: Size) -> Workload:
    return generation(device, size, torch.bfloat16)


def generate_static(device: str, size: Size) -> Workload:
    return generation(device, size, cache_implementation="static", disable_compile=True)


class _FourierLayer(nn.Module):
    """Mixes the channels of the lowest frequencies, and of each point."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.modes, self.local = modes, nn.Conv2d(width, width, 1)
        self.mixes = nn.ParameterList(torch.randn(width, width, modes, modes, 2) / width for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(x)
        mixed = torch.zeros_like(spectrum)
        for rows, mix in zip((slice(self.modes), slice(-self.modes, None)), self.mixes, strict=True):
            kept = spectrum[..., rows, : self.modes]
            mixed[..., rows, : self.modes] = torch.einsum("bixy,ioxy->boxy", kept, torch.view_as_complex(mix))
        return F.gelu(torch.fft.irfft2(mixed, x.shape[-2:]) + self.local(x))


def fourier_operator(device: str, size: Size) -> Workload:
    """A Fourier neural operator learns to map one field to another."""
    rows, width, modes, side = size.pick((2, 4, 2, 8), (8, 20, 12, 64), (32, 64, 24, 256))
    layers = [_FourierLayer(width, modes) for _ in range(3)]
    model = nn.Sequential(nn.Conv2d(3, width, 1), *layers, nn.Conv2d(width, 1, 1))
    batches = [(torch.randn(rows, 3, side, side), torch.randn(rows, 1, side, side)) for _ in range(4)]
    return training(model, F.mse_loss, batches, device, torch.optim.Adam, lr=1e-3)


def bayesian_optimization(device: str, size: Size) -> Workload:
    """BoTorch climbs the expected improvement from several starting points, by SciPy's L-BFGS-B."""
    from botorch.acquisition.analytic import LogExpectedImprovement
    from botorch.generation.gen import gen_candidates_scipy
    from botorch.models import SingleTaskGP

    x = torch.rand(size.pick(8, 60, 1000), 6, dtype=torch.float64)
    y = (4 * x).sin().sum(1, keepdim=True)
    model = SingleTaskGP(x.to(device), y.to(device))
    improvement = LogExpectedImprovement(model, best_f=y.max().item())

    @torch.enable_grad()
    def objective(starts: Tensor) -> Tensor:
        options: dict[str, Any] = {"maxiter": size.pick(2, 10, 10)}
        return gen_candidates_scipy(starts, improvement, 0.0, 1.0, options=options)[1].sum()

    batches = [(torch.rand(size.pick(2, 10, 64), 1, 6, dtype=torch.float64),) for _ in range(2)]
    return Workload(objective, batches, device, model=model)


class _WordModel(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary)
        self.cells = nn.LSTM(width, width, num_layers=2, batch_first=True)

    def forward(self, words: Tensor) -> Tensor:
        return self.head(self.cells(self.words(words))[0]).flatten(0, 1)


def word_lstm(device: str, size: Size) -> Workload:
    rows, length, vocabulary, width = size.pick((2, 5, 31, 8), (20, 35, 1000, 200), (128, 70, 33278, 1024))
    texts = [torch.randint(vocabulary, (rows, length + 1)) for _ in range(4)]
    batches = [(text[:, :-1], text[:, 1:].flatten()) for text in texts]
    return training(_WordModel(vocabulary, width), F.cross_entropy, batches, device, torch.optim.Adam, lr=1e-3)


WORKLOADS = {
    f.__name__: f
    for f in (
        volumes, policy_rollout, beam_search, generate_bfloat16, generate_static, fourier_operator,
        bayesian_optimization, word_lstm,
    )
}  # fmt: skip
