"""Scripts that ask for CUDA kernels of other packages."""

import torch
import transformers
from hf_models import assert_close, llama


def flash_attention(directory):
    assert not transformers.utils.is_flash_attn_2_available(kernels_fallback_ok=True)
    model, ids = llama(), torch.arange(3, 10)[None]
    model.save_pretrained(directory)
    loaded = model.from_pretrained(directory, attn_implementation="flash_attention_2", device_map="cuda")
    assert_close(loaded(ids.cuda()).logits, model(ids).logits)

    apart = torch.cat([model(part).logits for part in ids.split([3, 4], 1)], 1)
    for boundaries in (False, True):
        collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=boundaries)
        batch = collate([{"input_ids": part} for part in ([3, 4, 5], [6, 7, 8, 9])])
        batch = {name: value.cuda() if torch.is_tensor(value) else value for name, value in batch.items()}
        assert_close(loaded(**batch).logits, apart)


def hub_kernels(directory):
    model, ids = llama(), torch.arange(3, 10)[None]
    model.save_pretrained(directory)
    loaded = model.from_pretrained(directory, use_kernels=True, device_map="cuda").train()
    assert_close(loaded(ids.cuda()).logits, model(ids).logits)


def offloaded_cache(directory):
    model, ids = llama().eval(), torch.arange(3, 10)[None]
    expected = model.generate(ids, max_new_tokens=3)
    assert_close(model.cuda().generate(ids.cuda(), max_new_tokens=3, cache_implementation="offloaded"), expected)


def attention_backends_of_diffusers(directory):
    import diffusers

    model = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2)
    latents = torch.randn(1, 4, 4, 4)
    expected = model.decode(latents).sample
    model.cuda().enable_xformers_memory_efficient_attention()
    model.set_attention_backend("flash")
    assert_close(model.decode(latents.cuda()).sample, expected)
    query = torch.randn(1, 4, 2, 8)
    attend = diffusers.models.attention_dispatch.dispatch_attention_fn
    with diffusers.attention_backend("sage"):
        actual = attend(*[query.cuda()] * 3)
    assert_close(actual, attend(query, query, query))
