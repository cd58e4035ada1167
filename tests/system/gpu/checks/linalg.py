"""Factorisations and solves. Vectors that are unique only up to sign are compared by what they reconstruct."""

import tarry
import torch
from torch import linalg

from checks.support import assert_near, mark

TOLERANCES = {torch.float32: 1e-3, torch.float64: 1e-10}


def positive_definite(x):
    return x @ x.mT / x.shape[-1] + torch.eye(x.shape[-2], dtype=x.dtype, device=x.device)


def by_cholesky(x):
    factor = linalg.cholesky(positive_definite(x))
    return factor, torch.cholesky_solve(x, factor)


def by_lu(x):
    square = positive_definite(x).roll(1, -1)
    return linalg.solve(square, x), *linalg.slogdet(square)


def by_qr(x):
    q, r = linalg.qr(x)
    signs = r.diagonal(dim1=-2, dim2=-1).sign()
    return q * signs.unsqueeze(-2), r * signs.unsqueeze(-1), linalg.lstsq(x, x.cos(), driver="gels").solution


def by_eigenvectors(x):
    values, vectors = linalg.eigh(positive_definite(x))
    return linalg.eigvalsh(positive_definite(x)), vectors * values.log().unsqueeze(-2) @ vectors.mT


def by_svd(x):
    u, values, vt = linalg.svd(x, full_matrices=False)
    return linalg.svdvals(x), u * values.sqrt().unsqueeze(-2) @ vt


FAMILIES = (by_cholesky, by_lu, by_qr, by_eigenvectors, by_svd)


def compare(function, shape, dtype):
    x = torch.randn(shape, dtype=dtype)
    for actual, expected in zip(function(x.to("tarry")), function(x.double()), strict=True):
        assert_near(actual, expected, TOLERANCES[dtype], f"{function.__name__} of {shape} in {dtype}")


def factorisations():
    for function in FAMILIES:
        compare(function, (7, 5), torch.float32)


def batched_factorisations():
    for function in FAMILIES:
        compare(function, (4, 5, 7), torch.float64)


def replayed_solves():
    """cuBLAS's calls are captured, and cuSOLVER's run between the graphs."""
    for step in range(8):
        if step == 7:
            mark("a replayed solve")
        x = torch.randn(4, 6, 6)
        a = positive_definite(x.to("tarry"))
        solution = torch.cholesky_solve(linalg.inv_ex(a).inverse, linalg.cholesky_ex(a).L)
        tarry.sync()
        assert_near(solution, linalg.matrix_power(positive_definite(x), -2), 1e-4)


def failed_factorisations():
    singular = torch.eye(3).repeat(2, 1, 1)
    singular[1, 1, 1] = 0
    with_nan = singular.masked_fill(singular == 0, torch.nan)
    for function, x in (
        (linalg.cholesky, singular),
        (linalg.cholesky, with_nan[1]),
        (linalg.inv, singular[1]),
        (linalg.svd, with_nan),
    ):
        messages = []
        for device in ("tarry", "cpu"):
            try:
                function(x.to(device))
            except linalg.LinAlgError as error:
                messages.append(str(error))
        assert len(messages) == 2 and messages[0] == messages[1], messages


def large_factorisations():
    """Sizes on both sides of each choice between a batched call and a call for each matrix."""
    for shape in ((1100, 700), (2, 600, 900), (12, 130, 70), (3, 40, 33), (70_000, 4, 2)):
        for function in FAMILIES:
            for dtype in TOLERANCES if shape[0] < 10_000 else (torch.float64,):
                compare(function, shape, dtype)


CHECKS = (factorisations, batched_factorisations, replayed_solves, failed_factorisations)
CHECKS_OF_REAL_GPUS = (large_factorisations,)
