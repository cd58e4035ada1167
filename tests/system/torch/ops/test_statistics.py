"""Sums, variances and norms are as close to the float64 result as PyTorch's CPU kernels are, on any data."""

import math

import pytest
import tarry
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.usefixtures("no_fallbacks")


def with_outlier(x):
    x.view(-1)[0] = 1e6
    return x


def with_step(x):
    """The middle sixteenth of the rows, from which batch norm estimates its mean, is unlike the others."""
    rows = x.shape[-2]
    x.narrow(-2, (rows - math.ceil(rows / 16)) // 2, math.ceil(rows / 16)).add_(1000)
    return x


DATA = {
    "ordinary": torch.randn,
    "timestamps": lambda shape: torch.randn(shape) * 600 + 1.7e9,
    "nearly constant": lambda shape: torch.randn(shape) * 12 + 1e9,
    "tenths": lambda shape: torch.full(shape, 0.1),
    "outlier first": lambda shape: with_outlier(torch.randn(shape)),
    "step": lambda shape: with_step(torch.randn(shape)),
}


def on_tarry(function, *inputs):
    """The results unfused, and then optimised, as a graph is that repeats from step to step."""
    runs = []
    for _ in range(3):
        runs.append(function(*(x.to("tarry") for x in inputs)))
        torch.optim.SGD([torch.zeros(1, device="tarry")]).step()
        tarry.sync(wait=True)
    return [[result.detach().cpu() for result in run] for run in (runs[0], runs[-1])]


def assert_as_accurate(function, *inputs, what="", ulps=8):
    """Allows twice PyTorch's error, and `ulps` units in the last place of the largest result.

    The default is what 16 additions in a row can lose. PyTorch's variances lose nothing, being summed as doubles.
    """
    exact, theirs = function(*(x.double() for x in inputs)), function(*(x.clone() for x in inputs))
    for run in on_tarry(function, *inputs):
        for number, (ours, their, want) in enumerate(zip(run, theirs, exact, strict=True)):
            assert (ours.shape, ours.dtype) == (their.shape, their.dtype)
            our_error, their_error = ((x.double() - want).abs().max().item() for x in (ours, their))
            ulp = torch.finfo(ours.dtype).eps * want.abs().max().item()
            assert our_error <= 2 * their_error + ulps * ulp, f"{what}, result {number}: {our_error} for {their_error}"


def assert_as_accurate_on_all_data(function, shape, *others, **options):
    torch.manual_seed(0)
    for name, make in DATA.items():
        assert_as_accurate(function, make(shape), *(torch.randn(other) for other in others), what=name, **options)


# Along rows, down few columns and down many, along an axis in the middle, and along two that lie apart.
AXES = [((2, 70001), (1,)), ((5003, 3), (0,)), ((2051, 75), (0,)), ((2, 1500, 17), (1,)), ((700, 2, 35), (0, 2))]


@pytest.mark.parametrize(("shape", "dims"), AXES)
def test_statistics_along_any_axis(shape, dims):
    def statistics(x):
        plain = x.sum(dims), x.mean(dims), x.nanmean(dims), x.norm(dim=dims), x.cumsum(dims[0])
        return *plain, *torch.var_mean(x, dims), x.std(dims, correction=0, keepdim=True)

    assert_as_accurate_on_all_data(statistics, shape)


def test_a_group_too_large_for_the_cache():
    assert_as_accurate_on_all_data(lambda x: [F.group_norm(x, 1)], (2, 3, 160, 140))


def test_sums_of_doubles_do_not_drift():
    x = torch.full((40000, 70), 0.1, dtype=torch.float64)
    for run in on_tarry(lambda x: (x.mean(0), x.mean()), x):
        assert all((mean - 0.1).abs().max() <= 4 * math.ulp(0.1) for mean in run)


def test_covariances_and_distances():
    def program(x):
        return x.cov(), x.corrcoef(), torch.cdist(x[:2], x[2:]), F.pdist(x), x[0] @ x[1]

    torch.manual_seed(0)
    for name in ("ordinary", "timestamps", "outlier first"):
        assert_as_accurate(program, DATA[name]((4, 3000)), what=name)


def test_a_sum_over_pairs():
    def program(x, y):
        return [(x[:, None] + y[None]).abs().mean(1)]

    assert_as_accurate(program, torch.zeros(300), torch.full((6000,), 0.1))


def batch_norm(x, weight, bias):
    mean, variance = (torch.ones(x.shape[1]).to(x if weight is None else weight) for _ in range(2))
    return F.batch_norm(x, mean, variance, weight, bias, training=True, momentum=1), mean, variance


def instance_norm(x, weight, bias):
    mean, variance = x.new_zeros(x.shape[1]), x.new_ones(x.shape[1])
    return F.instance_norm(x, mean, variance, weight, bias, momentum=1), mean, variance


# Each with the shapes of its input and of its parameters.
NORMS = {
    "layer": (lambda x, w, b: [F.layer_norm(x, w.shape, w, b)], (5, 1500), (1500,)),
    "rms": (lambda x, w, b: [F.rms_norm(x, w.shape, w) + b], (5, 1500), (1500,)),
    "group": (lambda x, w, b: [F.group_norm(x, 2, w, b)], (2, 6, 32, 19), (6,)),
    "instance": (instance_norm, (2, 3, 32, 19), (3,)),
    "batch": (batch_norm, (7, 3, 32, 19), (3,)),
    "batch of rows": (batch_norm, (3000, 70), (70,)),
    "weight": (lambda x, w, b: [torch._weight_norm(x, w) + b], (5, 1500), (5, 1)),
}


def with_gradients(norm):
    def program(x, slope, weight, bias):
        inputs = [tensor.requires_grad_() for tensor in (x, weight, bias)]
        output, *statistics = norm(*inputs)
        return output, *statistics, *torch.autograd.grad(output, inputs, slope)

    return program


@pytest.mark.parametrize("name", NORMS)
def test_norms_their_statistics_and_their_gradients(name):
    norm, shape, parameters = NORMS[name]
    # The "step" is batch norm's worst case, which multiplies the error of its variance by 16.
    assert_as_accurate_on_all_data(with_gradients(norm), shape, shape, parameters, parameters, ulps=32)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types(dtype):
    torch.manual_seed(0)
    for name, (norm, shape, parameters) in NORMS.items():
        inputs = torch.randn(shape) * 40 + 3000, torch.randn(shape), torch.randn(parameters), torch.randn(parameters)
        assert_as_accurate(with_gradients(norm), *(x.to(dtype) for x in inputs), what=name, ulps=1)
    for name in ("layer", "group", "batch of rows"):  # With parameters in float32.
        norm, shape, parameters = NORMS[name]
        inputs = (torch.randn(shape) * 40 + 3000).to(dtype), torch.randn(shape).to(dtype), *torch.randn(2, *parameters)
        assert_as_accurate(with_gradients(norm), *inputs, what=name)
    x = (torch.randn(5003, 3) * 40 + 3000).to(dtype)
    assert_as_accurate(lambda x: (x.mean(0), *torch.std_mean(x, 0), x.var(0)), x, ulps=1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_constant_data_gives_exactly_zero(dtype):
    def program(x):
        output, mean, variance = batch_norm(x, None, None)
        spreads = x.std(0), x.var((1, 2)), x.std(), variance
        return *spreads, output, F.layer_norm(x, x.shape[1:]), F.group_norm(x, 1), mean - x[0, :, 0]

    limits = torch.finfo(dtype)
    for value in (0.7, -1e9, 1.7e9 + 128, 1e30, limits.min, limits.max / 3, limits.tiny):
        for run in on_tarry(program, torch.full((7, 3, 331), value, dtype=dtype)):
            assert not any(result.any() for result in run), value


@pytest.mark.parametrize("scale", [1e-35, 1e-25, 1e25, 3e37])
def test_a_spread_whose_square_is_out_of_range(scale):
    torch.manual_seed(0)
    assert_as_accurate(lambda x: torch.std_mean(x, 0), (torch.randn(500, 3) + 2) * scale)


def test_infinities_and_nans():
    x = torch.randn(100, 70)
    x[3, 0], x[50, 1], x[[1, 90], 2], x[99, 3] = math.inf, -math.inf, torch.tensor([math.inf, -math.inf]), math.nan

    def program(x):
        rows = x.T.repeat(1, 30)
        return x.sum(0), x.mean(0), rows.mean(1), x.var(0), batch_norm(x, None, None)[0], F.layer_norm(x, (70,))

    for run in on_tarry(program, x):
        torch.testing.assert_close(run, list(program(x)), equal_nan=True)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_too_few_values():
    def program(empty, one):
        norms = F.layer_norm(empty, (4, 2)), F.group_norm(empty, 2)
        return *norms, empty.var(0), *torch.std_mean(empty, 1), one.std(0), one.var(0, correction=0), one[0, 0].var()

    inputs = torch.randn(0, 4, 2), torch.randn(1, 3)
    for run in on_tarry(program, *inputs):
        torch.testing.assert_close(run, list(program(*inputs)), equal_nan=True)


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 2, 1, 0), (1, 0, 2, 3)])
@pytest.mark.parametrize("name", ["group", "instance", "batch"])
def test_norms_take_any_layout(name, order):
    def laid_out(x):
        return x.permute(order).contiguous().permute([order.index(d) for d in range(4)])

    norm, shape, parameters = NORMS[name]
    inputs = (
        laid_out(torch.randn(shape)),
        laid_out(torch.randn(shape)),
        torch.randn(parameters),
        torch.randn(parameters),
    )
    ours, theirs = (with_gradients(norm)(*(x.to(device, copy=True) for x in inputs)) for device in ("tarry", "cpu"))
    torch.testing.assert_close(ours, theirs, check_device=False, rtol=1e-4, atol=1e-4)
    assert ours[0].stride() == theirs[0].stride()
