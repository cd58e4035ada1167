"""Loading, pipelines, generation and adapters."""

import copy

import peft
import safetensors.torch
import torch
import transformers
from hf_models import DEVICE, SIZES, assert_close, bert, is_on_tarry, llama, tokenizer
from transformers import AutoModelForCausalLM

_IDS = torch.arange(3, 13).view(2, 5)


def pipelines(directory):
    bert().save_pretrained(directory)
    tokenizer().save_pretrained(directory)
    texts = ["a b c", "d e"]
    on_cpu = transformers.pipeline("text-classification", directory, device="cpu")
    assert on_cpu.model.device.type == "cpu"
    expected = [answer["score"] for answer in on_cpu(texts)]
    for options in ({}, {"device": 0}, {"device": DEVICE}, {"device_map": "auto"}):
        classify = transformers.pipeline("text-classification", directory, **options)
        assert is_on_tarry(classify.model)
        assert_close([answer["score"] for answer in classify(texts, batch_size=2)], expected)
    for options in ({"device": -1}, {"device_map": "cpu"}):
        assert transformers.pipeline("text-classification", directory, **options).model.device.type == "cpu"


def device_maps(directory):
    model = llama(tie_word_embeddings=True)
    model.save_pretrained(directory)
    for device_map in ("auto", DEVICE, 0, {"": f"{DEVICE}:0"}):
        loaded = AutoModelForCausalLM.from_pretrained(directory, device_map=device_map)
        assert is_on_tarry(loaded) and loaded.lm_head.weight is loaded.model.embed_tokens.weight
        assert_close(loaded(_IDS.to(loaded.device)).logits, model(_IDS).logits)
    device_map = {"model.embed_tokens": 0, "lm_head": 0, "model.layers": "cpu", "model.norm": 0, "model.rotary_emb": 0}
    offloaded = AutoModelForCausalLM.from_pretrained(directory, device_map=device_map)
    assert_close(offloaded(_IDS.to(DEVICE)).logits, model(_IDS).logits)
    loaded.save_pretrained(directory / "again")
    assert_close(AutoModelForCausalLM.from_pretrained(directory / "again").state_dict(), model.state_dict(), 0)


def safetensors_files(directory):
    x = torch.randn(4, 4)
    safetensors.torch.save_file({"x": x.to(DEVICE) @ x.to(DEVICE)}, directory / "file")
    with safetensors.safe_open(directory / "file", "pt", device=DEVICE) as file:
        assert isinstance(file, safetensors.safe_open) and file.keys() == ["x"]
        tensors = [file.get_tensor("x")[1:], file.get_slice("x")[1:]]
    for tensor in (*tensors, safetensors.torch.load_file(directory / "file", f"{DEVICE}:0")["x"][1:]):
        assert tensor.is_tarry
        assert_close(tensor, (x @ x)[1:])


def generates(directory):
    model = llama(num_key_value_heads=1).eval()
    there = copy.deepcopy(model).to(DEVICE)
    for options in ({}, {"num_beams": 2}, {"cache_implementation": "static"}):
        expected = model.generate(_IDS, max_new_tokens=3, **options)
        assert_close(there.generate(_IDS.to(DEVICE), max_new_tokens=3, **options), expected)
    samples = []
    for _ in range(2):
        transformers.set_seed(1)
        samples.append(there.generate(_IDS.to(DEVICE), max_new_tokens=3, do_sample=True, top_p=0.9, top_k=20))
    assert torch.equal(*samples)


def experts_and_state_spaces(directory):
    mixtral = transformers.MixtralConfig(num_key_value_heads=2, num_local_experts=4, **SIZES)
    mamba = transformers.MambaConfig(vocab_size=64, hidden_size=16, state_size=4, num_hidden_layers=1)
    for config in (mixtral, mamba):
        model = AutoModelForCausalLM.from_config(config)
        there = copy.deepcopy(model).to(DEVICE)
        for each in (model, there):
            each(_IDS.to(each.device), labels=_IDS.to(each.device)).loss.backward()
        assert_close([p.grad for p in there.parameters()], [p.grad for p in model.parameters()])
        with torch.no_grad():
            assert_close(there(_IDS.to(DEVICE)).logits, model(_IDS).logits)


def processes_images(directory):
    processor, image = transformers.ViTImageProcessor(size={"height": 8, "width": 8}), torch.rand(3, 8, 8)
    pixels = processor(image, device=DEVICE, return_tensors="pt").pixel_values
    expected = processor(image, return_tensors="pt").pixel_values
    assert pixels.is_tarry
    assert_close(pixels @ pixels, expected @ expected)


def _assert_adapter_works(directory, config):
    def train(device):
        model = peft.get_peft_model(llama(), config).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for _ in range(2):
            optimizer.zero_grad()
            model(_IDS.to(device), labels=_IDS.to(device)).loss.backward()
            optimizer.step()
        return model

    expected = train("cpu")(_IDS).logits
    assert (expected - llama()(_IDS).logits).abs().max() > 0.01
    train(DEVICE).save_pretrained(directory)
    loaded = peft.PeftModel.from_pretrained(llama().to(DEVICE), directory)
    assert is_on_tarry(loaded)
    assert_close(loaded(_IDS.to(DEVICE)).logits, expected, 1e-3)
    assert_close(loaded.merge_and_unload()(_IDS.to(DEVICE)).logits, expected, 1e-3)


def lora(directory):
    _assert_adapter_works(directory, peft.LoraConfig(r=2, task_type="CAUSAL_LM"))


def butterfly_adapters(directory):
    from peft.tuners.boft.layer import FastBlockDiag

    blocks = torch.randn(2, 3, 4, 4, dtype=torch.float64, requires_grad=True)
    assert_close(FastBlockDiag.apply(blocks)[1], torch.block_diag(*blocks[1]), 0)
    torch.autograd.gradcheck(FastBlockDiag.apply, blocks)
    _assert_adapter_works(directory, peft.BOFTConfig(boft_block_size=4, boft_n_butterfly_factor=2))
