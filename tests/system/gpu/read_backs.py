"""Programs that sort or mask, and yet read back nothing but scalars. test_read_backs.py counts the bytes."""

import copy

import tarry
import torch
from checks.support import assert_near, mark
from torch.nn import functional as F
from torch_geometric.nn import GAT
from transformers import TopKLogitsWarper, TopPLogitsWarper


def _filtered(scores):
    return TopPLogitsWarper(0.8)(None, TopKLogitsWarper(20)(None, scores))


def sampled_tokens():
    logits = torch.randn(1, 4200)
    allowed, resident = _filtered(logits)[0].isfinite(), logits.to("tarry")
    assert torch.equal(_filtered(resident)[0].isfinite().cpu(), allowed)
    mark("sampling")
    tokens = [_filtered(resident).softmax(-1).multinomial(1).item() for _ in range(4)]
    mark("after sampling")
    assert allowed[tokens].all() and len(set(tokens)) > 1


def graph_attention_steps():
    reference = GAT(4, 8, num_layers=2, out_channels=3, heads=2)
    batch = torch.randn(40, 4), torch.randint(40, (2, 200)), torch.randint(3, (40,))

    def train(device):
        model, (x, edges, labels) = copy.deepcopy(reference).to(device), (t.to(device) for t in batch)
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
        mark(f"graph attention on {device}")
        for _ in range(3):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x, edges), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        mark("after graph attention")
        return torch.tensor(losses)

    assert_near(train("tarry"), train("cpu"), 1e-4)


if __name__ == "__main__":
    torch.manual_seed(0)
    sampled_tokens()
    graph_attention_steps()
    assert not tarry.metrics()["fallbacks"]
