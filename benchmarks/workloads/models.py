"""Workloads as people really run them: library models, dropout on, lengths that change, values read back.

The models are built from their configurations, so nothing is downloaded. Each comes in the three sizes of
`Size`.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads.base import Batch, Size, Workload, labelled, training

DROPOUT = 0.1

TINY_BERT: dict[str, Any] = {
    "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 301,
}  # fmt: skip
MINILM: dict[str, Any] = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}


def _sentences(rows: int, lengths: range, vocabulary: int) -> list[Batch]:
    """Token ids and a padding mask, padded to the longest row as a collator would."""
    batches: list[Batch] = []
    for longest in torch.tensor(lengths)[torch.randperm(len(lengths))].tolist():
        mask = torch.arange(longest) < torch.randint(longest // 2, longest + 1, (rows, 1))
        batches.append((torch.randint(1, vocabulary, (rows, longest)) * mask, mask.long()))
    return batches


def _tuning(model: nn.Module, loss: Callable[..., Tensor], batches: Sequence[Batch], device: str) -> Workload:
    model.to(device).train()
    return Workload(loss, batches, device, lambda **more: torch.optim.AdamW(model.parameters(), lr=2e-5, **more), model)


def bert_finetune(device: str, size: Size) -> Workload:
    from transformers import BertConfig, BertForSequenceClassification

    sizes = size.pick(TINY_BERT, MINILM, {})
    config = BertConfig(hidden_dropout_prob=DROPOUT, attention_probs_dropout_prob=DROPOUT, **sizes)
    model, rows = BertForSequenceClassification(config), size.pick(4, 8, 32)
    texts = _sentences(rows, size.pick(range(9, 21, 5), range(41, 81, 5), range(200, 400, 25)), config.vocab_size)
    batches = [(*text, torch.randint(2, (rows,))) for text in texts]
    return _tuning(model, lambda ids, mask, y: model(ids, attention_mask=mask, labels=y).loss, batches, device)


def gpt2_finetune(device: str, size: Size) -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    tiny: dict[str, Any] = {"n_embd": 64, "n_layer": 1, "n_head": 2, "n_positions": 32, "vocab_size": 1001}
    tiny |= {"bos_token_id": 0, "eos_token_id": 0}
    sizes = size.pick(tiny, {"n_embd": 256, "n_layer": 4, "n_head": 4}, {})
    model = GPT2LMHeadModel(GPT2Config(resid_pdrop=DROPOUT, embd_pdrop=DROPOUT, attn_pdrop=DROPOUT, **sizes))
    batches = [(ids,) for ids in torch.randint(model.config.vocab_size, (4, *size.pick((2, 24), (2, 256), (8, 1024))))]
    return _tuning(model, lambda ids: model(ids, labels=ids, use_cache=False).loss, batches, device)


def embed_sentences(device: str, size: Size) -> Workload:
    """MiniLM with mean pooling, as a search service runs it."""
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig(**size.pick(TINY_BERT, MINILM, MINILM))).to(device).eval()

    def objective(ids: Tensor, mask: Tensor) -> Tensor:
        states = model(ids, attention_mask=mask).last_hidden_state
        return F.normalize((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).abs().sum()

    return Workload(
        objective, _sentences(size.pick(4, 8, 256), range(11, 51, 3), model.config.vocab_size), device, model=model
    )


def generation(device: str, size: Size, dtype: torch.dtype = torch.float32, **options: Any) -> Workload:
    """A 135-million-parameter Llama writes 16 tokens after a prompt, by the library's own loop."""
    from transformers import LlamaConfig, LlamaForCausalLM

    vocabulary, heads, layers, tokens = (301, 3, 2, 3) if size == Size.TINY else (49152, 9, 30, 16)
    config = LlamaConfig(
        vocab_size=vocabulary, hidden_size=64 * heads, intermediate_size=512 * heads // 3, num_hidden_layers=layers,
        num_attention_heads=heads, num_key_value_heads=heads // 3, tie_word_embeddings=True,
    )  # fmt: skip
    model = LlamaForCausalLM(config).to(dtype).to(device).eval()
    options |= {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False, "pad_token_id": 0}

    def objective(ids: Tensor) -> Tensor:
        mask = torch.ones_like(ids)
        if dtype == torch.float32:
            return model.generate(ids, attention_mask=mask, **options).float().mean()
        # Coarse rounding may change which tokens win, so the result is taken from the first token's logits.
        written = model.generate(ids, attention_mask=mask, return_dict_in_generate=True, output_logits=True, **options)
        return written.logits[0].abs().mean()

    def compile_peer(mode: str) -> None:
        model.forward = torch.compile(model.forward, mode=mode, dynamic=True)

    prompts = [(torch.randint(3, vocabulary, (1, length)),) for length in (9, 23, 14, 31)]
    return Workload(objective, prompts, device, model=model, compile_peer=compile_peer)


def generate(device: str, size: Size) -> Workload:
    return generation(device, size)


def resnet50_serve(device: str, size: Size) -> Workload:
    import torchvision

    blocks, side = ([1, 1, 1, 1], 32) if size == Size.TINY else ([3, 4, 6, 3], 224)
    model = torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, blocks).to(device).eval()
    images = [(x,) for x in torch.randn(4, 1, 3, side, side)]
    return Workload(lambda x: model(x).abs().mean(), images, device, model=model)


def efficientnet_train(device: str, size: Size) -> Workload:
    import torchvision

    model = torchvision.models.efficientnet_b0(num_classes=100, dropout=DROPOUT, stochastic_depth_prob=DROPOUT)
    if size == Size.TINY:  # The stem and the first three stages.
        model.features, model.classifier[1] = model.features[:4], nn.Linear(40, 100)
    batches = labelled(size.pick((4, 3, 32, 32), (8, 3, 96, 96), (128, 3, 224, 224)), 100)
    return training(model, F.cross_entropy, batches, device, torch.optim.SGD, lr=1e-4, momentum=0.9)


def gat_train(device: str, size: Size) -> Workload:
    from torch_geometric.nn import GAT

    nodes = size.pick(100, 5000, 200_000)
    model = GAT(64, 64, num_layers=2, out_channels=7, heads=4, dropout=DROPOUT)
    batch = (torch.randn(nodes, 64), torch.randint(nodes, (2, 10 * nodes)), torch.randint(7, (nodes,)))
    return training(model, F.cross_entropy, [batch], device, torch.optim.Adam, lr=1e-3)


def sampled_graphs(device: str, size: Size) -> Workload:
    """A sampler's subgraphs: no size ever comes twice."""
    from torch_geometric.nn import GCN

    nodes = size.pick(500, 2000, 100_000)
    x, edges, y = torch.randn(2 * nodes, 64), torch.randint(nodes, (2, 6 * nodes)), torch.randint(7, (2 * nodes,))

    def sample(step: int) -> Batch:
        rows = nodes + step * 37 % 499
        return x[:rows], edges[:, : 3 * nodes + step * 101 % 997].contiguous(), y[:rows]

    model = GCN(64, 64, num_layers=3, out_channels=7, dropout=DROPOUT)
    work = training(model, F.cross_entropy, [sample(0), sample(1)], device, torch.optim.Adam, lr=1e-3)
    return dataclasses.replace(work, make_stream=lambda: map(sample, itertools.count()))


def gp_fit(device: str, size: Size) -> Workload:
    """Stock GPyTorch on its Cholesky path."""
    import gpytorch

    x = torch.rand(size.pick(50, 790, 790), 4)
    y = x.sum(1).sin() + 0.1 * torch.randn(len(x))

    class Model(gpytorch.models.ExactGP):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(ard_num_dims=4))

        def forward(self, points: Tensor) -> gpytorch.distributions.MultivariateNormal:
            return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))

    model = Model().to(device)
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    return Workload(
        objective=lambda: -evidence(model(*model.train_inputs), model.train_targets),
        batches=[()],
        device=device,
        make_optimizer=lambda **more: torch.optim.Adam(model.parameters(), lr=1e-3, **more),
        model=model,
    )


WORKLOADS = {
    f.__name__: f
    for f in (
        bert_finetune, gpt2_finetune, embed_sentences, generate, resnet50_serve,
        efficientnet_train, gat_train, sampled_graphs, gp_fit,
    )
}  # fmt: skip
