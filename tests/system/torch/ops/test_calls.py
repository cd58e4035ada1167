"""A rule that calls a library routine with several results."""

import tarry
import torch
from tarry.lowering import call, full, rule


@torch.library.custom_op("tarry_tests::attend", mutates_args=())
def attend(x: torch.Tensor, position: int) -> torch.Tensor:
    """One result of causal self-attention over [batch, length, heads, depth]: the output, or the logsumexp."""
    heads = x.transpose(1, 2)
    scores = (heads @ heads.mT).masked_fill(torch.ones(x.shape[1], x.shape[1]).triu(1).bool(), -torch.inf)
    return scores.logsumexp(-1) if position else (scores.softmax(-1) @ heads).transpose(1, 2).contiguous()


@attend.register_fake
def _(x, position):
    return x.new_empty((x.shape[0], x.shape[2], x.shape[1]) if position else x.shape)


@rule(torch.ops.tarry_tests.attend.default)
def lower_attend(x, position):
    rows = (x.shape[0], x.shape[2], x.shape[1])
    results = call("attention", [x, x, x, full((), 1.0, x.dtype)], [(x.shape, x.dtype), (rows, x.dtype)], causal=1)
    return results[int(position)]


def test_a_rule_may_use_any_one_result(run_python):
    run_python(__file__, cpus=1)


if __name__ == "__main__":
    x = torch.randn(2, 5, 3, 4)
    for position in (0, 1):
        torch.testing.assert_close(attend(x.to("tarry"), position).cpu(), attend(x, position))
    assert not tarry.metrics()["fallbacks"]
