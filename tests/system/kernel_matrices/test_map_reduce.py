"""Values of N by M that are cheap functions of rows are right, and are never stored."""

import pytest
import tarry
import torch

N, M = 2111, 2053  # Just large enough to be kept, and multiples of no vector width.
MATRIX_BYTES = 4 * N * M


def differences(x, y):
    return ((x[:, None] - y[None]) ** 2).sum(-1)


def by_matmul(x, y):
    return ((x * x).sum(1)[:, None] - 2 * x @ y.T + (y * y).sum(1)).clamp_min(0)


def by_cdist(x, y):
    return torch.cdist(x, y + 4) ** 2 / 16  # Apart, since the gradient of a distance near 0 is all rounding.


def gaussian(x, y):
    return torch.exp(-differences(x, y) / 2)


def check(program, *shapes, dtype=torch.float32):
    """Compares `program` and its gradients with the CPU's in float64, relative to each tensor's largest element."""
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.rand(shape, dtype=dtype, generator=generator) for shape in shapes]

    def run(device, dtype):
        leaves = [x.to(device, dtype).requires_grad_() for x in inputs]
        result = program(*leaves)
        values = [result.detach().cpu()]  # A cut, while autograd holds the matrices.
        if result.requires_grad:
            weights = torch.linspace(1, 2, result.numel(), dtype=dtype).view(result.shape).to(device)
            values += [g.cpu() for g in torch.autograd.grad((result * weights).sum(), leaves)]
        return values

    tarry.reset_metrics()
    before = tarry.metrics()["peak_bytes"]
    actual = run("tarry", dtype)
    metrics = tarry.metrics()
    tolerance = 2e-5 if dtype == torch.float32 else 1e-12
    for got, expected in zip(actual, run("cpu", torch.float64), strict=True):
        torch.testing.assert_close(
            got.to(expected.dtype), expected, rtol=0, atol=tolerance * expected.abs().max().item()
        )
    assert not metrics["fallbacks"]
    assert metrics["peak_bytes"] - before < MATRIX_BYTES / 2


@pytest.mark.parametrize("distance", [differences, by_matmul, by_cdist])
def test_product(distance):
    check(lambda x, y, b, s: torch.exp(-distance(x, y) / (s + 1)) @ b, (N, 3), (M, 3), (M, 2), ())


@pytest.mark.parametrize("rows", [1, 16])
def test_product_from_the_left(rows):
    check(lambda x, y, b: b @ gaussian(x, y), (N, 2), (M, 2), (rows, N))


def test_product_with_64_columns():
    # Its gradient takes a library: see test_memory_limit.py.
    check(lambda x, y, b: (gaussian(x, y) @ b).detach(), (N, 2), (M, 2), (M, 64))


def test_float64():
    check(lambda x, y, b: torch.exp(-by_matmul(x, y)) @ b, (N, 3), (M, 3), (M, 2), dtype=torch.float64)


def test_batch_of_matrices():
    def program(x, y, b):
        return torch.exp(-((x[:, :, None] - y[:, None]) ** 2).sum(-1)) @ b

    check(program, (3, N // 3, 2), (3, M, 2), (3, M, 5))


def test_many_features():
    check(lambda x, y: torch.exp(-differences(x, y) / 8).sum(1), (N, 10), (M, 10))


REDUCTIONS = {
    "sum": lambda d, dim: d.sqrt().sum(dim),
    "amax": lambda d, dim: d.amax(dim),
    "min": lambda d, dim: d.min(dim).values,
    "argmin": lambda d, dim: d.argmin(dim),
    "logsumexp": lambda d, dim: (-20 * d).logsumexp(dim),
    "softmax": lambda d, dim: ((-d).softmax(dim) * d).sum(dim),
}


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction(name, dim):
    # In float64, so that no two distances tie on one side only.
    dtype = torch.float64 if name in ("amax", "min", "argmin") else torch.float32
    check(lambda x, y: REDUCTIONS[name](differences(x, y + 0.5) + 0.01, dim), (N, 3), (M, 3), dtype=dtype)


def test_mean_of_everything():
    check(lambda x, y: gaussian(x, y).mean(), (N, 3), (M, 3))


def fill_diagonal(k):
    k.fill_diagonal_(3)


def add_to_diagonal(k):
    k.diagonal().add_(torch.arange(M, device=k.device) / M)


def scale_off_diagonal(k):
    k.diagonal(2).mul_(5)


def index_diagonal(k):
    some = torch.arange(0, M, 3, device=k.device)
    k[some, some] = 7.0


@pytest.mark.parametrize("write", [fill_diagonal, add_to_diagonal, scale_off_diagonal, index_diagonal])
def test_write_to_the_diagonal(write):
    def program(x, b):
        k = gaussian(x, x) + 1
        write(k)
        return k.square() @ b

    check(program, (M, 2), (M, 1))


def test_gathers_and_their_sparse_gradients():
    def program(x, y, b):
        k = gaussian(x, y)
        rows = torch.tensor([5, N - 1, 5, -2], device=x.device)
        columns = torch.tensor([0, 7, 0, 9], device=x.device)
        return torch.cat([(k @ b).flatten() / M, k[rows].flatten(), k[rows, columns], k[:, 3], k.diagonal()])

    check(program, (N, 3), (M, 3), (M, 3))


def test_replacing_in_zeros_counts_each_element_once():
    def program(x, y):
        sparse = torch.zeros(N, M, dtype=x.dtype, device=x.device)
        picks = (torch.arange(N, device=x.device)[:, None] * torch.tensor([1, 7, 1], device=x.device)) % M
        return (sparse.scatter(1, picks, 2.0) * gaussian(x, y)).sum(0)

    check(program, (N, 3), (M, 3))


def test_a_long_sum_is_accurate():
    x, y = torch.zeros(70, 1, device="tarry"), torch.zeros(1_000_000, 1, device="tarry")
    total = (torch.exp(-differences(x, y)) * 0.1).sum(1)
    torch.testing.assert_close(total.cpu(), torch.full([70], 1e5), rtol=2e-5, atol=0)


def test_a_sum_over_two_long_dimensions_is_accurate():
    a, x, y = (torch.zeros(n, device="tarry") for n in (70, 2000, 1000))
    total = ((a[:, None, None] * y - x[:, None]) + 0.1).sum((1, 2))
    torch.testing.assert_close(total.cpu(), torch.full([70], 2e5), rtol=5e-5, atol=0)


def test_a_bad_index_does_not_spoil_a_large_buffer():
    buffer = torch.full((N, M), 2.0).to("tarry")
    table, index = torch.ones(3, M).to("tarry"), torch.full([N], 3).to("tarry")
    buffer.copy_(table[index])
    with pytest.raises(IndexError):
        tarry.sync(wait=True)
    assert (buffer == 2).all()


def test_a_kept_matrix_keeps_its_value_when_its_points_change():
    host = torch.rand(N, 3)
    x = host.to("tarry")
    k = gaussian(x, x)
    tarry.sync()
    x.mul_(10)
    tarry.sync()
    torch.testing.assert_close(k[7].cpu(), gaussian(host[7:8], host)[0])
    k.mul_(2)
    tarry.sync()
    torch.testing.assert_close(k.cpu(), 2 * gaussian(host, host))
    assert "stays an expression" in tarry.explain()


def test_a_matrix_that_keeps_being_updated_is_stored():
    u = torch.rand(8, N)
    total = torch.zeros(N, N, device="tarry")
    for row in u.to("tarry"):
        total += row[:, None] * row
        tarry.sync()
    torch.testing.assert_close(total.cpu(), u.T @ u)
    assert "keeps being updated" in tarry.explain()


def test_exp_over_its_whole_range():
    for dtype, limit in [(torch.float32, 120), (torch.float64, 800)]:
        special = torch.tensor([0, -0.0, torch.inf, -torch.inf, torch.nan, 1e30, -1e30], dtype=dtype)
        x = torch.cat([torch.linspace(-limit, limit, 100_003, dtype=dtype), special])
        info = torch.finfo(dtype)
        for part in x, special[2], x[:5]:
            torch.testing.assert_close(
                part.to("tarry").exp().cpu(), part.exp(), rtol=2 * info.eps, atol=info.tiny * info.eps, equal_nan=True
            )
