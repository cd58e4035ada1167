"""Models from torchvision and Hugging Face train unmodified, with no fallback."""

import copy
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from agreement import assert_agrees, gradients
from torch import nn
from torchvision import models

pytestmark = pytest.mark.usefixtures("no_fallbacks")
slow = pytest.mark.slow


def small_mobilenet():
    block = models.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 8, 8, True, "RE", 2, 1, 1.0), block(8, 5, 16, 8, True, "HS", 1, 1, 1.0)]
    return models.MobileNetV3(blocks, 16, num_classes=5, dropout=0.0)


def small_resnet():
    """The first two stages of a ResNet."""
    model = models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], num_classes=5, width_per_group=4)
    model.layer3 = model.layer4 = nn.Identity()
    model.fc = nn.Linear(512, 5)
    return model


def vit(**sizes):
    model = models.VisionTransformer(image_size=32, patch_size=8, num_classes=5, **sizes)
    nn.init.normal_(model.heads.head.weight, std=0.1)  # From zeros, no gradient would pass it.
    return model


def assert_trains_alike(model, loss_of):
    """Compares the gradients of a first step, and the loss after it."""

    def program(device):
        twin = copy.deepcopy(model).to(device)
        optimizer = torch.optim.SGD(twin.parameters(), lr=1e-3, momentum=0.9)
        before = loss_of(twin, device)
        before.backward()
        optimizer.step()
        with torch.no_grad():
            return before, gradients(twin), loss_of(twin.eval(), device)

    assert_agrees(program, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        pytest.param(small_resnet, torch.float32, id="resnet"),
        pytest.param(small_mobilenet, torch.float32, id="mobilenet_v3"),
        pytest.param(lambda: vit(num_layers=1, num_heads=2, hidden_dim=16, mlp_dim=32), torch.float32, id="vit"),
        # So deep, rounding in float32 flips some ReLUs.
        pytest.param(models.resnet18, torch.float64, id="resnet18", marks=slow),
        pytest.param(lambda: models.mobilenet_v3_small(dropout=0.0), torch.float64, id="mobilenet_small", marks=slow),
    ],
)
def test_a_torchvision_model_trains(build, dtype):
    def loss_of(model, device):
        return F.cross_entropy(model(torch.randn(4, 3, 32, 32).to(device, dtype)), torch.randint(5, (4,)).to(device))

    torch.manual_seed(0)
    assert_trains_alike(build().to(dtype), loss_of)


SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GPT2LMHeadModel", {}),
        ("BertForMaskedLM", {"intermediate_size": 32}),
        ("LlamaForCausalLM", {"intermediate_size": 32, "num_key_value_heads": 1}),
        ("T5ForConditionalGeneration", {"d_ff": 32, "d_kv": 8, "num_decoder_layers": 1, "decoder_start_token_id": 0}),
    ],
)
def test_a_hugging_face_model_trains(name, options):
    def loss_of(model, device):
        tokens, mask = torch.randint(3, 50, (3, 7)), torch.arange(7) < torch.tensor([[7], [4], [6]])
        batch = {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.where(mask, -100)}
        return model(**{key: tensor.to(device) for key, tensor in batch.items()}).loss

    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**SIZES, **TOKENS, **options))
    assert_trains_alike(model.eval(), loss_of)  # Dropout differs between devices.
    model.to("tarry").train().gradient_checkpointing_enable()
    loss_of(model, "tarry").backward()
    assert all(gradient.isfinite().all() for gradient in gradients(model))


def test_an_encoder_evaluates_a_padded_batch():
    def program(device):
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).to(device).eval()
        padding = torch.arange(5) >= torch.tensor([[5], [3]])
        with torch.no_grad():
            return encoder(torch.randn(2, 5, 8).to(device), src_key_padding_mask=padding.to(device)).cpu()[~padding]

    assert_agrees(program)


def test_distilgpt2_generates_the_text_that_the_cpu_does():
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2", padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    texts = []
    for device in ("cpu", "tarry"):
        prompts = tokenizer(["The lazy tensor waited until", "A compiler"], padding=True, return_tensors="pt")
        tokens = model.to(device).generate(**prompts.to(device), max_new_tokens=12, do_sample=False)
        texts.append(tokenizer.batch_decode(tokens))
    assert tokens.is_tarry and tokens.shape[1] == prompts["input_ids"].shape[1] + 12
    assert texts[1] == texts[0]


def finetune(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["finetune.py", *map(str, arguments)])
    runpy.run_path(str(Path(__file__).parents[4] / "examples/finetune.py"), run_name="__main__")
    return [float(number) for number in re.findall(r"perplexity \w+: (\S+)", capsys.readouterr().out)]


def test_the_example_tunes_a_model_and_saves_it(tmp_path, monkeypatch, capsys):
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1))
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2").save_pretrained(tmp_path)
    (text := tmp_path / "text").write_text("the same old words " * 20)
    common = "--model", tmp_path, "--text", text
    before, after = finetune(monkeypatch, capsys, *common, "--length=8", "--steps=6", "--output", tmp_path / "tuned")
    assert after < before
    tuned = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "tuned")
    assert 0 < (tuned.lm_head.weight - model.lm_head.weight).abs().max() < 0.01
    with pytest.raises(SystemExit, match="two batches need 512"):
        finetune(monkeypatch, capsys, *common)


@slow
def test_the_example_improves_distilgpt2(monkeypatch, capsys):
    before, after = finetune(monkeypatch, capsys, "--steps=10")
    assert after < 0.9 * before
