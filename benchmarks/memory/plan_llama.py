"""Plans a training step of Llama 2 7B for 8 and for 64 GPUs of 80 GB, without running it. Fails above a minute each.

    python benchmarks/memory/plan_llama.py [--layers N] [--sequence N] [DEVICES ...]

The weights are float32, the step runs under bfloat16 autocast with AdamW, and each GPU gets one sequence.
"""

from __future__ import annotations

import argparse
import resource
import sys
import time

import tarry
import torch
from transformers import LlamaConfig, LlamaForCausalLM

MOST_SECONDS = 60
DEVICES_PER_HOST = 8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", type=int, nargs="*", default=[8, 64])
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--sequence", type=int, default=4096)
    options = parser.parse_args()

    config = LlamaConfig(num_hidden_layers=options.layers, max_position_embeddings=options.sequence, use_cache=False)
    with torch.device("meta"):
        model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters())
    print(f"{model.num_parameters() / 1e9:.2f} billion parameters")

    def step(tokens: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss: torch.Tensor = model(input_ids=tokens, labels=tokens).loss
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    holds = True
    for devices in options.devices:
        tokens = torch.empty(devices, options.sequence, dtype=torch.int64, device="meta")
        start, cpu_start = time.perf_counter(), time.process_time()
        plan = tarry.plan(step, tokens, devices=devices, hosts=max(devices // DEVICES_PER_HOST, 1), memory="80GB")
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        print(f"\n{plan}\nPlanning took {seconds:.1f} s, with {cpu_seconds:.1f} s of CPU time.", flush=True)
        holds &= plan.fits and seconds <= MOST_SECONDS
    print(f"\nThis process held at most {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:.0f} MiB.")
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
