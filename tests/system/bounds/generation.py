"""Hugging Face's loop writes 200 tokens, with a cache that grows."""

import tarry
import torch
from transformers import LlamaConfig, LlamaForCausalLM

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}


def generate(model, prompt):
    options = {"min_new_tokens": 200, "max_new_tokens": 200, "do_sample": False, "pad_token_id": 0}
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), **options).cpu()


if __name__ == "__main__":
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(vocab_size=300, num_hidden_layers=2, initializer_range=0.3, **SIZES)).eval()
    prompt = torch.randint(3, 300, (1, 9))
    expected = generate(model, prompt)
    assert len(expected.unique()) > 50
    assert torch.equal(generate(model.to("tarry"), prompt.to("tarry")), expected)
    assert tarry.metrics()["graphs_compiled"] <= 10, tarry.explain()
