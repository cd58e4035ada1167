"""nn.DataParallel is a pass-through for a model on tarry, whether or not the machine has CUDA."""

from unittest.mock import patch

import pytest
import torch
from agreement import assert_agrees, gradients, network
from torch import nn

pytestmark = pytest.mark.usefixtures("no_fallbacks")


@pytest.fixture(params=[False, True], ids=["no CUDA", "CUDA"])
def either_machine(request):
    with patch("torch.cuda.is_available", return_value=request.param):
        yield


WAYS = {
    "moved_first": lambda model, x, ids: nn.DataParallel(model.to("tarry"), ids)(x.to("tarry")),
    "wrapped_first": lambda model, x, ids: nn.DataParallel(model, ids, output_device=1).to("tarry")(
        input=x.to("tarry")
    ),
    "input_on_the_host": lambda model, x, ids: nn.DataParallel(model.to("tarry"), ids)(x),
    "never_moved": lambda model, x, ids: nn.DataParallel(model, ids)(x.to("tarry")),
    "function": lambda model, x, ids: nn.parallel.data_parallel(model.to("tarry"), x, ids),
}


@pytest.mark.usefixtures("either_machine")
@pytest.mark.parametrize("ids", [None, [0], [2, 3], ["cuda:1"]], ids=str)
@pytest.mark.parametrize("way", WAYS)
def test_the_wrapper_changes_nothing(way, ids):
    def program(device):
        model, x = network("cpu").append(nn.BatchNorm1d(3)), torch.randn(6, 5)
        y = WAYS[way](model, x, ids) if device == "tarry" else model(x)
        y[0].sum().backward()
        assert y.device.type == device
        return y, gradients(model), model.state_dict()

    assert_agrees(program)


@pytest.mark.usefixtures("either_machine")
def test_a_checkpoint_keeps_its_prefix():
    model = nn.Linear(2, 2).to("tarry")
    wrapper = nn.DataParallel(model)
    assert isinstance(wrapper, nn.DataParallel) and wrapper.module is model
    assert list(wrapper.state_dict()) == ["module.weight", "module.bias"]


def test_a_model_on_the_cpu_stays_there_without_cuda():
    with patch("torch.cuda.is_available", return_value=False):
        assert nn.DataParallel(nn.Linear(2, 2))(torch.ones(3, 2)).is_cpu


def test_a_model_that_is_meant_for_cuda_gets_the_real_wrapper():
    with patch("torch.cuda.is_available", return_value=True), patch("torch.cuda.get_device_properties") as properties:
        properties.return_value.total_memory = properties.return_value.multi_processor_count = 1
        with pytest.raises(RuntimeError, match="buffers on device cuda:2"):
            nn.DataParallel(nn.Linear(2, 2), [2, 3])(torch.ones(3, 2))
