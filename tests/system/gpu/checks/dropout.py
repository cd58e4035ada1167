"""Dropout against a Philox of NumPy's integers, so that it is the same on any kind and number of devices."""

import numpy as np
import tarry
import torch
import torch.nn.functional as F

from checks.support import mark

SEED = 0x123456789ABC


def draws(count, stream):
    """Eight numbers of 16 bits from each counter of Philox4x32-10."""
    word = 0xFFFFFFFF
    a = np.arange((count + 7) // 8, dtype=np.uint64)
    b, c, d = a * 0, a * 0 + stream, a * 0
    for i in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        keys = (SEED + i * 0x9E3779B9) & word, ((SEED >> 32) + i * 0xBB67AE85) & word
        a, b, c, d = q >> 32 ^ b ^ keys[0], q & word, p >> 32 ^ d ^ keys[1], p & word
    return torch.from_numpy(np.stack([a, b, c, d], 1).astype("<u4").view("<u2").flatten()[:count].astype(np.int32))


def dropout_uses_every_bit():
    """Rows, and the parts of devices, also start in the middle of a call's eight draws."""
    cases = [((64, 256), torch.bfloat16), ((7, 131), torch.float32), ((9, 36), torch.float32), ((3, 5, 4), torch.half)]
    torch.tarry.manual_seed(SEED)
    for stream, (shape, dtype) in enumerate(cases):
        x = (torch.rand(shape) + 1).to(dtype)
        moved, row = x.to("tarry"), torch.zeros(shape[-1], dtype=dtype).to("tarry")
        mark(f"dropout {stream}")
        actual = (F.dropout(moved, 0.3) + row).cpu()
        kept = draws(x.numel(), stream).view(shape) >= 0.3 * 2**16
        assert torch.equal(actual != 0, kept), shape
        torch.testing.assert_close(actual, (x.float() * kept / 0.7).to(dtype))
    assert not tarry.metrics()["fallbacks"]


CHECKS = (dropout_uses_every_bit,)
