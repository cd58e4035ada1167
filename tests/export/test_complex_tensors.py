"""A file holds complex tensors as pairs of real numbers, and runs FFTs."""

import torch
from torch import fft, nn


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.response = nn.Parameter(torch.randn(5, dtype=torch.complex64))

    def forward(self, x, gain):
        spectrum = fft.rfft(x) * self.response * gain
        return spectrum, fft.irfft(spectrum)


def test_complex_weights_inputs_and_outputs(exported):
    torch.manual_seed(0)
    module = Filter()
    model = exported(module, (torch.zeros(3, 8), torch.zeros(3, 1, dtype=torch.complex64)))
    x, gain = torch.randn(3, 8), torch.randn(3, 1, dtype=torch.complex64)
    torch.testing.assert_close(model(x, gain.conj()), module(x, gain.conj()))
    torch.testing.assert_close(model.state_dict(), {"response": torch.view_as_real(module.response)})

    module = Filter()
    model.load_state_dict(module.state_dict())
    torch.testing.assert_close(model(x, gain), module(x, gain))


def test_a_training_step_updates_complex_weights(exported):
    torch.manual_seed(0)
    module, x = Filter(), torch.randn(3, 8)
    optimizer = torch.optim.Adam(module.parameters(), lr=0.1)

    def step(x):
        optimizer.zero_grad()
        loss = module(x, 2)[1].square().mean()
        loss.backward()
        optimizer.step()
        return loss

    model = exported(step, x)
    torch.testing.assert_close([model(x) for _ in range(3)], [step(x) for _ in range(3)], rtol=1e-4, atol=1e-5)


def test_conjugated_and_negated_results(exported):
    def function(x):
        return fft.ihfft(x), fft.rfft(x).conj().imag

    x = torch.randn(2, 8)
    torch.testing.assert_close(exported(function, x)(x), function(x))
