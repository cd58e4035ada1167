"""Factorisations and solves. tests/opinfo has every op at small sizes; these are the cases that it lacks."""

import pytest
import tarry
import torch
from torch import linalg
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("no_fallbacks")


def positive_definite(x):
    return x @ x.mT / x.shape[-1] + torch.eye(x.shape[-2], dtype=x.dtype, device=x.device)


def square(x):
    return x[..., : min(x.shape[-2:]), : min(x.shape[-2:])]


def logarithm(x):
    values, vectors = linalg.eigh(positive_definite(square(x)), UPLO="U")
    return vectors * values.log().unsqueeze(-2) @ vectors.mT


def polar_factor(x):
    u, _, vt = linalg.svd(x, full_matrices=False)
    return u @ vt


CASES = {
    "cholesky": lambda x: torch.cholesky_solve(x, linalg.cholesky(positive_definite(x), upper=True), upper=True),
    "lu": lambda x: torch.matmul(*linalg.lu(x)[1:]),
    "solve": lambda x: linalg.solve(square(x), square(x).cos(), left=False),
    "logdet": lambda x: linalg.slogdet(square(x).contiguous())[1] + linalg.slogdet(square(x).mT)[1],
    "qr": lambda x: torch.matmul(*(factor.abs() for factor in linalg.qr(x))),
    "lstsq": lambda x: linalg.lstsq(x, x.cos(), driver="gels").solution,
    "eigh": logarithm,
    "svd": polar_factor,
}


def assert_agrees(function, x):
    results = []
    for device in ("tarry", "cpu"):
        leaf = x.to(device).detach().requires_grad_()
        result = function(leaf)
        results.append((result, *torch.autograd.grad(result.sin().sum(), leaf)))
    assert_close(*results, check_device=False, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape", [(290, 270), pytest.param((2, 140, 300), marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_a_matrix_of_several_blocks_and_its_gradient(name, shape):
    torch.manual_seed(0)
    assert_agrees(CASES[name], torch.randn(shape, dtype=torch.float64))


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("shape", [(5, 5), (2, 1, 131, 131)], ids=str)
def test_the_gradients_of_a_cholesky_factor(shape, upper):
    """The gradient of the matrix itself is compared, so it must be symmetric as PyTorch's is."""
    torch.manual_seed(0)
    a, seeds = positive_definite(torch.randn(shape, dtype=torch.float64)), torch.randn(2, *shape, dtype=torch.float64)
    results = []
    for device in ("tarry", "cpu"):
        leaf, weights = a.to(device).detach().requires_grad_(), seeds.to(device)
        factor = linalg.cholesky(leaf, upper=upper)
        plain = torch.autograd.grad(factor, leaf, weights[0], retain_graph=True)
        batched = torch.autograd.grad(factor, leaf, weights, retain_graph=True, is_grads_batched=True)
        (first,) = torch.autograd.grad(factor, leaf, weights[0], create_graph=True)
        results.append((plain, batched, torch.autograd.grad(first, leaf, weights[1])))
    assert_close(*results, check_device=False)


def raised(function, x):
    with pytest.raises(RuntimeError) as caught:
        function(x)
    return type(caught.value), str(caught.value)


FAILURES = {
    "cholesky": linalg.cholesky,
    "cholesky_ex": lambda a: linalg.cholesky_ex(a, check_errors=True),
    "old cholesky": torch.cholesky,
    "cholesky_inverse": torch.cholesky_inverse,
    "inv_ex": lambda a: linalg.inv_ex(a, check_errors=True),
    "solve": lambda a: linalg.solve(a, a),
    "solve_ex": lambda a: linalg.solve_ex(a, a, check_errors=True),
    "lu_factor_ex": lambda a: linalg.lu_factor_ex(a, check_errors=True),
    "svd": lambda a: linalg.svdvals(a / a),
}


@pytest.mark.filterwarnings("ignore:torch.cholesky is deprecated")
@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_raises_the_error_of_the_cpu_at_its_line(name):
    a = torch.eye(200).repeat(2, 1, 1)
    a[1, 150, 150] = 0
    assert raised(FAILURES[name], a.to("tarry")) == raised(FAILURES[name], a)


def test_failed_iterations_and_a_deficient_rank_raise():
    a = torch.ones(4, 4, device="tarry").tril(-1)
    with pytest.raises(linalg.LinAlgError, match="failed to converge"):
        linalg.eigh(a / 0)
    with pytest.raises(linalg.LinAlgError, match="does not have full rank"):
        linalg.lstsq(a, a + 1, driver="gels")


def test_info_stays_on_the_device():
    a = torch.eye(3).repeat(3, 1, 1)
    a[1, 2, 2], a[2, 1, 0] = -1, torch.nan
    _, info = linalg.cholesky_ex(a.to("tarry"))
    assert not tarry.metrics()["executions"]
    assert info.tolist() == linalg.cholesky_ex(a).info.tolist() == [0, 3, 2]


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_what_is_not_finite_spoils_only_its_own_matrix(bad):
    a = torch.randn(2, 40, 40, dtype=torch.float64)
    a[0, 7] = bad
    for function in (lambda x: linalg.inv_ex(x)[0], lambda x: linalg.qr(x).R.abs(), linalg.det):
        result = function(a.to("tarry")).cpu()
        assert not result[0].isfinite().all()
        assert_close(result[1], function(a[1]))


def test_least_squares_of_a_deficient_rank_has_the_least_norm_and_no_residuals():
    a, b = torch.randn(6, 2).double() @ torch.randn(2, 4).double(), torch.randn(6, 3).double()
    actual, expected = (linalg.lstsq(a.to(device), b.to(device), driver="gelsd") for device in ("tarry", "cpu"))
    assert_close(tuple(actual), tuple(expected), check_device=False)


def test_a_pivot_out_of_range_is_an_error():
    a, pivots = torch.eye(3, device="tarry"), torch.tensor([1, 4, 3], dtype=torch.int32, device="tarry")
    with pytest.raises(RuntimeError, match="pivots passed to lu_solve"):
        linalg.lu_solve(a, pivots, a).cpu()


def test_an_operand_is_not_overwritten():
    a = positive_definite(torch.randn(5, 5)).mT.contiguous().mT
    on_device = a.to("tarry")
    assert_close(
        linalg.solve_triangular(on_device, on_device, upper=False).cpu(), linalg.solve_triangular(a, a, upper=False)
    )
    assert torch.equal(on_device.cpu(), a)


def test_an_exported_factorisation_checks_itself(tmp_path):
    def function(a, b):
        return torch.cholesky_solve(b, linalg.cholesky(a)), linalg.svdvals(b)

    a, b = positive_definite(torch.randn(2, 4, 4)), torch.randn(2, 4, 3)
    tarry.export(function, (a, b), tmp_path / "model.tarry")
    loaded = tarry.load(tmp_path / "model.tarry")
    assert_close(loaded(a * 2, b), function(a * 2, b))
    with pytest.raises(linalg.LinAlgError, match=r"linalg\.cholesky"):
        loaded(-a, b)


@pytest.mark.slow
def test_a_program_can_die_in_the_middle_of_a_factorisation(run_python):
    """OpenBLAS frees its buffers at exit, which must not turn the exception into a crash."""
    program = """if True:
        import time, tarry, torch
        torch.linalg.qr(torch.randn(9, 9, device="tarry")).R.cpu()
        q, r = torch.linalg.qr(torch.randn(3000, 3000, device="tarry"))
        tarry.sync()
        time.sleep(0.3)
        raise ValueError"""
    run_python(
        "-c", f"import subprocess, sys; assert subprocess.run([sys.executable, '-c', {program!r}]).returncode == 1"
    )


@pytest.mark.slow
def test_a_batch_is_split(run_python):
    run_python(__file__, cpus=3)


if __name__ == "__main__":
    torch.manual_seed(0)
    for case in CASES.values():
        assert_agrees(case, torch.randn(4, 5, 3, dtype=torch.float64))
    factor = linalg.cholesky(positive_definite(torch.randn(5, 5, dtype=torch.float64)))
    assert_agrees(lambda x: torch.cholesky_solve(x, factor.to(x.device)), torch.randn(2, 5, 1, dtype=torch.float64))
    assert tarry.metrics()["collectives"] and not tarry.metrics()["fallbacks"]
