"""Fine-tunes a Hugging Face language model on a text, and shows what it writes before and after.

    python finetune.py [--model NAME_OR_DIR] [--text FILE] [--steps N] [--output DIR]

Only the import and the device's name are particular to tarry. The default text is Python's language reference.

The script is the same for a model that does not fit one device. GPT-2 needs 2 GB for its weights, its gradients and
AdamW's state, and trains on four devices of 900 MB:

    CPU_NUM_DEVICES=4 TARRY_MEMORY_LIMIT=900MB python finetune.py --model openai-community/gpt2
"""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import tarry
import torch
from tqdm import trange
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

DEVICE = "tarry"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hub, or a directory")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from")
    parser.add_argument("--prompt", default="A function", help="how the samples begin")
    parser.add_argument("--steps", type=positive, default=30)
    parser.add_argument("--batch-size", type=positive, default=4)
    parser.add_argument("--length", type=positive, default=64, help="tokens in a row of a batch")
    parser.add_argument("--output", type=Path, help="where to save the tuned model")
    return parser.parse_args()


@torch.no_grad()
def report(when: str, model: Any, tokenizer: Any, held_out: torch.Tensor, prompt: str) -> None:
    model.eval()
    inputs = tokenizer(prompt, return_tensors="pt").to(DEVICE)
    sample = model.generate(**inputs, max_new_tokens=16, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    print(f"sample {when}: {tokenizer.decode(sample[0])!r}")
    print(f"perplexity {when}: {math.exp(model(held_out, labels=held_out).loss.item()):.1f}")


def main() -> None:
    args = parse()
    torch.manual_seed(0)
    try:
        text = args.text.read_text("utf-8") if args.text else " ".join("\n".join(topics.values()).split())
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        model: Any = AutoModelForCausalLM.from_pretrained(args.model)
    except (OSError, ValueError) as error:
        sys.exit(f"finetune.py: {error}")

    tokens = torch.tensor(tokenizer(text, verbose=False)["input_ids"], dtype=torch.int64)
    if len(tokens) < (needed := 2 * args.batch_size * args.length):
        sys.exit(f"finetune.py: the text has {len(tokens)} tokens, and two batches need {needed}")
    rows = tokens.unfold(0, args.length, args.length)
    held_out, rows = rows[-args.batch_size :].to(DEVICE), rows[: -args.batch_size]

    model.to(DEVICE)
    report("before", model, tokenizer, held_out, args.prompt)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    schedule = get_linear_schedule_with_warmup(optimizer, args.steps // 10, args.steps)
    model.train()
    for _ in (progress := trange(args.steps, disable=None)):
        batch = rows[torch.randint(len(rows), [args.batch_size])].to(DEVICE)
        loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        progress.set_postfix(loss=loss.item())
    report("after", model, tokenizer, held_out, args.prompt)
    metrics = tarry.metrics()
    print("fallbacks:", metrics["fallbacks"])
    print(f"peak: {metrics['peak_bytes'] / 1e6:.0f} MB on the fullest of {len(tarry.devices())} device(s)")

    if args.output:
        model.save_pretrained(args.output)
        tokenizer.save_pretrained(args.output)


if __name__ == "__main__":
    main()
