"""What loops cost in graphs and kernels compiled."""

import tarry
import torch
from torch import nn


def compiled_by(work):
    tarry.reset_metrics()
    result = work()
    metrics = tarry.metrics()
    return result, metrics["graphs_compiled"], metrics["kernels_compiled"]


def trainer(device):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(24, 40), nn.LayerNorm(40), nn.SiLU(), nn.Linear(40, 8)).to(device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)

    def train(rows, steps, micro_batches=1):
        for _ in range(steps):
            optimizer.zero_grad()
            for x in torch.randn(micro_batches, rows, 24).to(device):
                (net(x).square().mean() / micro_batches).backward()
            optimizer.step()
        return [p.detach().cpu().clone() for p in net.parameters()]

    return train


def test_optimised_kernels_are_compiled_for_two_sizes_and_no_more():
    sizes = [72, 76, 84, 92, 100, 108]
    train = trainer("cpu")
    expected = [train(rows, steps=5) for rows in sizes]
    train = trainer("tarry")
    actual, graphs, kernels = zip(*(compiled_by(lambda r=rows: train(r, steps=5)) for rows in sizes), strict=True)
    torch.testing.assert_close(list(actual), expected)
    assert min(graphs) >= 2, "each size is run unfused, and then optimised"
    assert not any(kernels[2:]), tarry.explain()


def test_more_micro_batches_take_no_more_graphs_or_memory():
    train = trainer("cpu")
    expected = [train(50, 3, count) for count in (8, 64)]
    train = trainer("tarry")
    few, _, _ = compiled_by(lambda: train(50, 3, 8))
    peak, data = tarry.metrics()["peak_bytes"], 64 * 50 * 24 * 4
    many, graphs, _ = compiled_by(lambda: train(50, 3, 64))
    torch.testing.assert_close([few, many], expected)
    assert graphs <= 8
    assert tarry.metrics()["peak_bytes"] <= peak + 2 * data


def test_a_gaussian_process_stops_compiling():
    """Pivoted Cholesky, conjugate gradients and Lanczos read a number back in every iteration."""
    import gpytorch

    class Model(gpytorch.models.ExactGP):
        def __init__(self, x, y):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    torch.manual_seed(0)
    x = 4 * torch.rand(150, 2)
    x, y = x.to("tarry"), x.sum(1).sin().to("tarry")
    model = Model(x, y).to("tarry")
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def train_and_predict():
        model.train()
        for _ in range(4):
            optimizer.zero_grad()
            likelihood(model(x), y).neg().backward()
            optimizer.step()
        with torch.no_grad():
            prediction = model.eval()(x[:20] + 0.01)
            return prediction.mean.cpu(), prediction.variance.cpu()

    settings = gpytorch.settings
    with settings.max_cholesky_size(0), settings.min_preconditioning_size(10), settings.fast_pred_var():
        _, _, first_kernels = compiled_by(train_and_predict)
        (mean, variance), graphs, kernels = compiled_by(train_and_predict)
    assert first_kernels < 300, "fitted kernels for every fragment would be over 500"
    assert graphs < tarry.metrics()["executions"] / 10
    assert kernels < 10
    torch.testing.assert_close(mean, y[:20].cpu(), atol=0.3, rtol=0)
    assert ((variance > 0) & (variance < 0.3)).all()


def test_generation_with_a_growing_cache_stops_compiling():
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, vocab_size=200, **sizes))

    def generate(prompt, tokens):
        ids = torch.arange(3, prompt + 3, device=model.device)[None]
        return model.generate(ids, max_new_tokens=tokens, min_new_tokens=tokens, pad_token_id=0).tolist()

    expected = generate(30, 60)
    model.to("tarry")
    generate(10, 12)
    actual, graphs, kernels = compiled_by(lambda: generate(30, 60))
    assert actual == expected
    assert kernels == 0
    assert graphs <= 60 + 10
    assert compiled_by(lambda: generate(30, 60))[1] == 0


def test_a_flag_that_fills_a_tensor_compiles_nothing():
    def filled(flag, device):
        made = [torch.full((3,), flag, dtype=dtype, device=device) for dtype in (None, torch.bool, torch.float16)]
        return [x.cpu() for x in [*made, torch.empty(3, dtype=torch.bool, device=device).fill_(flag)]]

    torch.testing.assert_close(filled(False, "tarry"), filled(False, "cpu"))
    actual, graphs, _ = compiled_by(lambda: filled(True, "tarry"))
    torch.testing.assert_close(actual, filled(True, "cpu"))
    assert graphs == 0


def test_sizes_as_arguments_keep_gpu_vectors_aligned(run_python, monkeypatch):
    monkeypatch.setenv("TARRY_OPTIMIZE", "always")
    program = """
import torch, tarry
for rows, width in [(6, 16), (7, 24), (9, 20), (5, 18), (6, 17), (8, 28)]:
    x = torch.randn(rows, width)
    f = lambda x: ((x[:, :8] * 2).cpu(), x.softmax(1).cpu(), x.sum(0).cpu())
    torch.testing.assert_close(f(x.to("tarry")), f(x))
"""
    run_python("-c", program, gpus=1)


def test_a_round_of_many_lengths_is_optimised_in_its_second_turn():
    batches = [torch.randn(rows, 7).to("tarry") for rows in range(3, 15)]

    def serve():
        return [(x.sinh() * x.atan()).sum().item() for x in batches]

    graphs = [compiled_by(serve)[1] for _ in range(5)]
    assert graphs[0] < len(batches), "padded graphs serve most of the first turn"
    assert graphs[1:] == [len(batches), 0, 0, 0]
