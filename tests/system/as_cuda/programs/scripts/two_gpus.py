"""A model split over two GPUs and fed in slices, whose batch is halved until it fits, and which threads then serve."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

torch.manual_seed(0)
first, second = nn.Linear(4, 256).to("cuda:0"), nn.Linear(256, 1).to("cuda:1")
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.001)


def forward(batch):
    return torch.cat([second(first(part.cuda(0)).relu().to("cuda:1")) for part in batch.chunk(2)])


def fits(rows):
    try:
        hidden = first(torch.randn(rows, 4, device=0))
        torch.cuda.synchronize()
        return hidden.cpu().isfinite().all()
    except RuntimeError as error:
        if "CUDA out of memory" not in str(error):
            raise
        torch.cuda.empty_cache()
        return False


torch.cuda.set_per_process_memory_fraction(2**25 / torch.cuda.get_device_properties(0).total_memory)
rows = 2**18
while not fits(rows):
    rows //= 8
torch.cuda.set_per_process_memory_fraction(1.0)
assert 2**9 <= rows < 2**18

batch, losses = torch.randn(8, 4), []
for _ in range(3):
    optimizer.zero_grad()
    output = forward(batch)
    losses.append(nn.functional.mse_loss(output, batch[:, :1].to(output.device)))
    losses[-1].backward()
    optimizer.step()
assert losses[-1] < losses[0]


@torch.no_grad()
def serve(request):
    with torch.cuda.device(request % 2), torch.cuda.stream(torch.cuda.Stream()):
        return forward(batch * request).cpu()


with ThreadPoolExecutor(3) as threads:
    torch.testing.assert_close(list(threads.map(serve, range(6))), [serve(request) for request in range(6)])
