"""`nn.SyncBatchNorm` on data that are far from zero."""

import jobs
import torch
import torch.distributed as dist
from torch import nn


def far_from_zero(directory):
    """The channels hold timestamps, a constant, and the least float."""
    jobs.init_group(directory)
    x, slopes = torch.randn(2, 300, 3, 5, generator=torch.Generator().manual_seed(0))
    x[:, 0], x[:, 1], x[:, 2] = x[:, 0] * 600 + 1.7e9, 0.7, torch.finfo(torch.float32).min
    for boundary in (200, 300):  # The second rank gets a third of the rows, and then none.
        own = slice(boundary, None) if dist.get_rank() else slice(boundary)
        results = []
        synced, exact = nn.SyncBatchNorm(3, momentum=1).to("tarry"), nn.BatchNorm1d(3, momentum=1).double()
        for norm, rows in ((synced, own), (exact, slice(None))):
            inputs = x[rows].to(norm.weight).requires_grad_()
            outputs = norm(inputs)
            outputs.backward(slopes[rows].to(outputs))
            results.append(
                [y.detach().cpu().float() for y in (outputs, inputs.grad, norm.running_mean, norm.running_var)]
            )
        (output, gradient, *statistics), expected = results
        torch.testing.assert_close(output[:, 0], expected[0][own, 0], rtol=0, atol=2e-6)
        torch.testing.assert_close(gradient[:, 0], expected[1][own, 0], rtol=0, atol=1e-8)
        torch.testing.assert_close(statistics, expected[2:], rtol=1e-6, atol=0)
        assert not output[:, 1:].any()


def test_far_from_zero(tmp_path):
    jobs.run(tmp_path, far_from_zero, tmp_path)
