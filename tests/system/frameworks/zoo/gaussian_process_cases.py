"""GPyTorch and BoTorch, in float64."""

import gpytorch
import tarry  # noqa: F401
import torch
from botorch import acquisition, models
from botorch.acquisition.multi_objective import qLogExpectedHypervolumeImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.generation import MaxPosteriorSampling
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.sampling.pathwise import draw_matheron_paths
from botorch.utils.multi_objective import is_non_dominated
from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning
from botorch.utils.sampling import draw_sobol_samples
from cases import assert_agrees, case, device, each, main
from gpytorch import kernels, likelihoods, mlls, variational


def move(value, where):
    return value.cuda() if where == "cuda" else value.to(where)


def observations(where, count=12):
    x = torch.rand(count, 2, dtype=torch.float64)
    return move(x, where), move((4 * x).sin().sum(1) + 0.1 * torch.randn(count), where)


def unit_box(where):
    return torch.tensor([[0.0, 0], [1, 1]], dtype=torch.float64, device=where)


class Prior:
    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


class Exact(Prior, gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        super().__init__(x, y, likelihoods.GaussianLikelihood())
        self.mean, self.kernel = gpytorch.means.ConstantMean(), kernel


class Variational(Prior, gpytorch.models.ApproximateGP):
    def __init__(self, points):
        distribution = variational.CholeskyVariationalDistribution(len(points), mean_init_std=0)
        super().__init__(variational.VariationalStrategy(self, points, distribution))
        self.mean, self.kernel = gpytorch.means.ZeroMean(), kernels.ScaleKernel(kernels.RBFKernel())


def train(model, objective, x, y):
    optimizer = torch.optim.Adam(objective.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        (-objective(model(x), y)).backward()
        optimizer.step()
    with torch.no_grad():
        prediction = model.eval()(x[:5] * 0.9)
        return prediction.mean, prediction.variance


@each(
    matern=lambda: kernels.MaternKernel(ard_num_dims=2, lengthscale_prior=gpytorch.priors.GammaPrior(3.0, 6.0)),
    periodic=lambda: kernels.PeriodicKernel() + kernels.LinearKernel(),
    interpolated=lambda: kernels.GridInterpolationKernel(kernels.RBFKernel(), 8, 2),
)
def exact(kernel):
    def program(where):
        x, y = observations(where)
        model = move(Exact(x.cpu(), y.cpu(), kernel()).double(), where)
        return train(model, mlls.ExactMarginalLogLikelihood(model.likelihood, model), x, y)

    assert_agrees(program)


@each(regression=likelihoods.GaussianLikelihood, classification=likelihoods.BernoulliLikelihood)
def inducing_points(likelihood):
    def program(where):
        x, y = observations(where)
        model = Variational(x[:4].cpu())
        return train(model, move(mlls.VariationalELBO(likelihood(), model, 12).double(), where), x, (y > 1).double())

    assert_agrees(program)


@case
def kernel_on_several_gpus():
    """As in GPyTorch's tutorial, with the count that CUDA reports and with one that is written out."""

    def program(where, count):
        x, y = observations(where)
        kernel = kernels.ScaleKernel(kernels.RBFKernel())
        if where == "cuda":
            kernel = kernels.MultiDeviceKernel(kernel, range(count), torch.device("cuda:0"))
        model = Exact(x, y, kernel).double().to(where)
        return train(model, mlls.ExactMarginalLogLikelihood(model.likelihood, model), x, y)

    for count in (torch.cuda.device_count(), 2):
        assert_agrees(lambda where, count=count: program(where, count))


@case
def multitask():
    class Multitask(gpytorch.models.ExactGP):
        def __init__(self, x, y):
            super().__init__(x, y, likelihoods.MultitaskGaussianLikelihood(2))
            self.kernel = kernels.MultitaskKernel(kernels.RBFKernel(), 2)

        def forward(self, x):
            return gpytorch.distributions.MultitaskMultivariateNormal(x.new_zeros(len(x), 2), self.kernel(x))

    def program(where):
        x, y = observations(where)
        y = torch.stack([y, y.cos()], 1)
        model = move(Multitask(x, y).double(), where)
        return train(model, mlls.ExactMarginalLogLikelihood(model.likelihood, model), x, y)

    assert_agrees(program)


def fitted(where, outputs=1):
    x, y = observations(where)
    model = models.SingleTaskGP(x, torch.stack([y, x[:, 0] - y][:outputs], 1), input_transform=Normalize(2))
    fit_gpytorch_mll(mlls.ExactMarginalLogLikelihood(model.likelihood, model))
    return model, x, y


@case
def bayesian_optimisation():
    def program(where):
        model, x, y = fitted(where)
        function = acquisition.LogExpectedImprovement(model, y.max())
        candidate, value = optimize_acqf(function, unit_box(where), 1, num_restarts=4, raw_samples=32)
        assert candidate.device == x.device
        return model.posterior(x * 0.9).mean, candidate, value

    assert_agrees(program, atol=2e-3)


@each(
    noisy=(1, lambda model, x, y: acquisition.qLogNoisyExpectedImprovement(model, x, prune_baseline=False)),
    hypervolume=(
        2,
        lambda model, x, y: qLogExpectedHypervolumeImprovement(
            model, [-3.0, -3.0], FastNondominatedPartitioning(y.new_full((2,), -3), torch.stack([y, x[:, 0] - y], 1))
        ),
    ),
)
def monte_carlo(variant):
    outputs, make = variant

    def program(where):
        model, x, y = fitted(where, outputs)
        function, points = make(model, x, y), draw_sobol_samples(unit_box(where), 3, 2, seed=1).requires_grad_()
        values = function(points)
        candidates, _ = optimize_acqf(function, unit_box(where), 2, 2, 8, options={"maxiter": 3})
        assert candidates.device == x.device and ((candidates >= 0) & (candidates <= 1)).all()
        return points, values, torch.autograd.grad(values.sum(), points)

    assert_agrees(program, rtol=0.02, atol=0.02)


@case
def thompson_sampling():
    """As in BoTorch's tutorial on TuRBO. It draws on the device."""
    model, x, _ = fitted(device())
    candidates = torch.quasirandom.SobolEngine(2, scramble=True).draw(20).to(x)
    with torch.no_grad():
        chosen = MaxPosteriorSampling(model, replacement=False)(candidates, num_samples=3)
        path = draw_matheron_paths(model, torch.Size([2]))(x)
        assert (path - model.posterior(x).mean.T).abs().max() < 1
        assert model.posterior(chosen).mean.mean() > model.posterior(candidates).mean.mean()
    assert len(chosen.unique(dim=0)) == 3 and is_non_dominated(x).equal(is_non_dominated(x.cpu()).to(x.device))


@case
def fixed_features():
    def program(where):
        x, y = observations(where)
        function = acquisition.UpperConfidenceBound(models.SingleTaskGP(x, y[:, None]), 2.0)
        fixed = acquisition.FixedFeatureAcquisitionFunction(function, 2, [1], [x[0, 1]])
        return fixed(x[:, None, :1])

    assert_agrees(program)


if __name__ == "__main__":
    main()
