"""In the style of small GPT trainers under torchrun: autocast, accumulation, clipping, a fused optimizer, `compile`."""

import contextlib
import os
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed import ReduceOp, all_reduce, destroy_process_group, init_process_group
from torch.nn.parallel import DistributedDataParallel

TOKENS, WIDTH, LENGTH, MICRO_STEPS = 17, 16, 8, 4


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.norm = nn.Embedding(TOKENS, WIDTH), nn.LayerNorm(WIDTH)
        self.mix, self.head = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, TOKENS, bias=False)
        self.embed.weight = self.head.weight

    def forward(self, tokens, targets):
        x = self.embed(tokens)
        heads = self.mix(self.norm(x)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return F.cross_entropy(self.head(x).flatten(0, 1), targets.flatten())


def train(model, device, rank, size, context):
    on_cuda = "cuda" in device
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02, fused=on_cuda)
    scaler, losses = torch.amp.GradScaler(init_scale=64, enabled=on_cuda), []
    text = (torch.arange(MICRO_STEPS * 2 * (LENGTH + 1)) * 3 % TOKENS).view(MICRO_STEPS, 2, -1)[rank::size]
    for _ in range(4):
        losses.append(0)
        for number, tokens in enumerate(text):
            tokens = tokens.pin_memory().to(device, non_blocking=True) if on_cuda else tokens
            model.require_backward_grad_sync = number == len(text) - 1
            with context:
                loss = model(tokens[:, :-1], tokens[:, 1:]) / len(text)
            scaler.scale(loss).backward()
            losses[-1] += loss.detach()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none=True)
    return torch.stack(losses)


rank, local_rank, size = (int(os.environ[name]) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))
assert torch.cuda.is_available() and torch.cuda.device_count() > local_rank and torch.cuda.is_bf16_supported()
if rank == 0:
    print("training on", torch.cuda.get_device_name(0), torch.cuda.get_device_properties(0).total_memory)
device = f"cuda:{local_rank}"
torch.cuda.set_device(device)
assert torch.full((2,), rank + 1).to(device).sum().item() == 2 * rank + 2
init_process_group(backend="nccl", device_id=torch.device(device))
model = Model().to(device)
model = DistributedDataParallel(torch.compile(model) if "--compile" in sys.argv else model, device_ids=[local_rank])
losses = train(model, device, rank, size, torch.amp.autocast(device_type="cuda", dtype=torch.float16))
all_reduce(losses, op=ReduceOp.AVG)
torch.cuda.synchronize()
torch.testing.assert_close(losses.cpu(), train(Model(), "cpu", 0, 1, contextlib.nullcontext()), rtol=0.01, atol=0.01)
tarry = sys.modules["tarry"]
assert not tarry.metrics()["fallbacks"], tarry.explain()
sys.stdout.write(f"rank {rank} of {size} has the same losses on {' '.join(tarry.devices())}\n")
destroy_process_group()
