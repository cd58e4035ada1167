"""A character-level transformer in the style of nanoGPT: mixed precision, a fused optimizer and torch.compile."""

import contextlib
import inspect
import io
import math

import torch
import torch.nn.functional as F
from torch import nn

device, width, block, accumulation, steps = "cuda", 16, 8, 2, 12
dtype = "bfloat16" if torch.cuda.is_available() and torch.cuda.is_bf16_supported() else "float16"
torch.manual_seed(1337)
torch.backends.cuda.matmul.allow_tf32 = True
device_type = "cuda" if "cuda" in device else "cpu"
context = contextlib.nullcontext() if device_type == "cpu" else torch.amp.autocast(device_type, getattr(torch, dtype))
text = torch.arange(400) % 7


def get_batch():
    starts = torch.randint(len(text) - block - 1, (4,))
    rows = torch.stack([text[i : i + block + 1] for i in starts]).pin_memory().to(device, non_blocking=True)
    return rows[:, :-1], rows[:, 1:]


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(7, width), nn.Embedding(block, width)
        self.norm, self.qkv, self.head = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, 7, False)
        self.head.weight = nn.init.normal_(self.tokens.weight, std=0.1)
        nn.init.normal_(self.positions.weight, std=0.02)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions(torch.arange(ids.size(1), device=ids.device))
        q, k, v = (part.unflatten(2, (2, -1)).transpose(1, 2) for part in self.qkv(self.norm(x)).split(width, 2))
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1 if self.training else 0, is_causal=True)
        return self.head(x + mixed.transpose(1, 2).flatten(2))


raw_model = GPT().to(device)
scaler = torch.cuda.amp.GradScaler(enabled=dtype == "float16")
fused = "fused" in inspect.signature(torch.optim.AdamW).parameters and device_type == "cuda"
optimizer = torch.optim.AdamW(raw_model.parameters(), betas=(0.9, 0.95), fused=fused)
model, losses = torch.compile(raw_model), []
for step in range(steps):
    optimizer.param_groups[0]["lr"] = 0.03 * (1 + math.cos(math.pi * step / steps))
    for _ in range(accumulation):
        x, y = get_batch()
        with context:
            logits = model(x)
            loss = F.cross_entropy(logits.flatten(0, 1), y.flatten(), ignore_index=-1) / accumulation
        scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad(set_to_none=True)
    losses.append(loss.item())
assert logits.dtype == torch.bfloat16 and losses[-1] < 0.5 * losses[0], losses

torch.save({"model": raw_model.state_dict(), "optimizer": optimizer.state_dict()}, file := io.BytesIO())
checkpoint = torch.load(io.BytesIO(file.getvalue()), map_location=device)
sampler = GPT()
sampler.load_state_dict(checkpoint["model"])
optimizer.load_state_dict(checkpoint["optimizer"])
torch.backends.cuda.matmul.allow_tf32 = False
with torch.no_grad():
    assert sampler.to(device).eval()(x).argmax(-1).eq(y).float().mean() > 0.8
