"""Greedy decoding from a static cache, timed with events, first plainly and then as a CUDA graph."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
length, width = 6, 8
with torch.device("cuda"):
    embedding, qkv, head = nn.Embedding(11, width), nn.Linear(width, 3 * width), nn.Linear(width, 11)


@torch.inference_mode()
def decode(use_graph):
    token, position = torch.ones(1, dtype=torch.long, device="cuda"), torch.zeros(1, dtype=torch.long, device="cuda")
    cache = torch.zeros(2, 1, 1, length, width, device="cuda")

    def step():
        q, cache[0, 0, 0, position], cache[1, 0, 0, position] = qkv(embedding(token)).chunk(3, -1)
        visible = torch.arange(length, device="cuda") <= position
        mixed = F.scaled_dot_product_attention(q[None, None], *cache, attn_mask=visible[None])
        token.copy_(head(5 * mixed[0, 0]).argmax(-1))
        position.add_(1)

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    if use_graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=torch.cuda.graph_pool_handle(), stream=side):
            step()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(length)]
    tokens = []
    events[0].record()
    for event in events[1:]:
        graph.replay() if use_graph else step()
        tokens.append(token.clone())
        event.record()
    torch.cuda.synchronize()
    assert all(a.elapsed_time(b) > 0 for a, b in itertools.pairwise(events))
    return torch.cat(tokens).tolist(), cache.cpu()


print(torch.cuda.get_device_name(), torch.version.cuda, torch.cuda.get_device_capability())
torch.testing.assert_close(decode(use_graph=True), decode(use_graph=False))
