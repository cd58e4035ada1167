"""Times a model on the GPU, and then saves it with TorchScript and with torch.export."""

import io

import torch
from torch import nn
from torch.utils import benchmark


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x):
        return (self.linear(x) + torch.arange(3, device=x.device)).softmax(-1)


def reloaded(module, program, **options):
    module.save(program, file := io.BytesIO())
    return module.load(io.BytesIO(file.getvalue()), **options)


model, x = Scorer().cuda().eval(), torch.randn(2, 4).cuda()
expected = model(x)
start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
start.record()
with torch.no_grad():
    output = model(x)
end.record()
end.synchronize()
assert start.elapsed_time(end) > 0
assert benchmark.Timer("model(x)", globals={"model": model, "x": x}).timeit(3).mean > 0

if hasattr(torch.jit, "script"):  # Newer releases have dropped TorchScript.
    torch.testing.assert_close(reloaded(torch.jit, torch.jit.trace(model, x))(x), expected)
    on_cpu = reloaded(torch.jit, torch.jit.script(model), map_location="cpu")
    torch.testing.assert_close(on_cpu(x.cpu()), expected.cpu())
exported = torch.export.export(model, (x,), dynamic_shapes={"x": {0: torch.export.Dim("rows")}})
torch.testing.assert_close(reloaded(torch.export, exported).module()(x), expected)
