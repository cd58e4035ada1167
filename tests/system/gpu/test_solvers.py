"""What cuSOLVER and cuBLAS are asked to do, while checks/linalg.py checks the numbers; and the way back."""

import sys

import pytest

BOTH = "factorisations", "batched_factorisations"


def routines(entries, what="solver"):
    return {entry["routine"] for entry in entries if entry["what"] == what}


def downloads(entries):
    return [entry["bytes"] for entry in entries if entry["what"] == "download"]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def one_gpu(journal_of, cache):
    return journal_of("mechanisms.py", *BOTH, "replayed_solves", "failed_factorisations", TARRY_CACHE_DIR=cache)


def test_one_matrix_takes_the_plain_calls(one_gpu):
    expected = {"potrf", "trsm", "getrf", "geqrf", "orgqr", "ormqr", "syevd", "gesvdj"}
    assert routines(one_gpu["factorisations"]) == expected


def test_small_matrices_take_the_batched_calls(one_gpu):
    batched = {f"{name}Batched" for name in ("potrf", "trsm", "getrf", "geqrf", "syevj", "gesvdj")}
    assert routines(one_gpu["batched_factorisations"]) == batched | {"orgqr", "ormqr"}


def test_cublas_is_captured_and_cusolver_is_not(one_gpu):
    assert routines(one_gpu["replayed_solves"], "captured solver") == {"getrfBatched", "trsmBatched"}
    assert routines(one_gpu["a replayed solve"]) == {"potrfBatched"}


def test_a_step_of_a_gaussian_process_downloads_only_scalars(journal_of):
    step = journal_of("test_solvers.py", "fit")["a warm step"]
    assert "potrf" in routines(step)
    assert 0 < max(downloads(step)) <= 24  # The record of a fault is three integers.


@pytest.mark.slow
def test_two_gpus_share_a_batch(journal_of):
    entries = journal_of("mechanisms.py", *BOTH, gpus=2)["batched_factorisations"]
    assert {entry["batch"] for entry in entries if entry.get("routine") == "potrfBatched"} == {2}


@pytest.mark.parametrize(
    ("settings", "called"),
    [
        ({"SIM_GPU_REFUSE_CALLS": "1"}, False),
        pytest.param({"TARRY_CUDA_DISABLE": "solvers"}, False, marks=pytest.mark.slow),
        pytest.param({"libraries": False}, False, marks=pytest.mark.slow),
        pytest.param({"SIM_GPU_SVD_DIVERGES": "1"}, True, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_host_takes_over(journal_of, cache, settings, called):
    journal = journal_of(
        "mechanisms.py", "batched_factorisations", "replayed_solves", TARRY_CACHE_DIR=cache, **settings
    )
    assert bool(routines(journal["all"])) == called


def fit():
    import gpytorch
    import tarry
    import torch
    from checks.support import mark

    class Model(gpytorch.models.ExactGP):
        def __init__(self, x, y):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(ard_num_dims=2))

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    x, losses = torch.rand(20, 2), {}
    for device in ("cpu", "tarry"):
        model = Model(x, x.sum(1).sin()).to(device)
        evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        for step in range(3):
            mark("a warm step" if (device, step) == ("tarry", 2) else "before")
            optimizer.zero_grad()
            loss = -evidence(model(*model.train_inputs), model.train_targets)
            loss.backward()
            optimizer.step()
            losses[device] = loss.item()
    torch.testing.assert_close(losses["tarry"], losses["cpu"], rtol=1e-4, atol=0)
    assert not tarry.metrics()["fallbacks"]


if __name__ == "__main__":
    globals()[sys.argv[1]]()
