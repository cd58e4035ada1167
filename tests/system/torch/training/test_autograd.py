"""Autograd's whole interface, the function transforms and the tracing tools, against the CPU."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import tarry
import torch
import torch.nn.functional as F
from agreement import assert_agrees, gradients, loss_of, network
from torch import func, nn
from torch.autograd import forward_ad
from torch.utils import checkpoint
from torch.utils.flop_counter import FlopCounterMode

pytestmark = pytest.mark.usefixtures("no_fallbacks")


def leaf(device, *shape, dtype=None):
    return torch.randn(shape, dtype=dtype).to(device).requires_grad_()


def test_a_gradient_penalty_takes_a_second_backward():
    def program(device):
        layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.LeakyReLU(), nn.MaxPool2d(2), nn.Flatten()
        model = nn.Sequential(*layers, nn.LayerNorm(12), nn.GELU(), nn.Linear(12, 2), nn.LogSoftmax(1)).to(device)
        x = leaf(device, 4, 2, 6, 6)
        (slope,) = torch.autograd.grad(model(x)[:, 0].sum(), x, create_graph=True)
        (slope.flatten(1).norm(dim=1) - 1).square().mean().backward()
        return slope, gradients(model)

    assert_agrees(program)


class Cube(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="tarry", cast_inputs=torch.float32)
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    @torch.amp.custom_bwd(device_type="tarry")
    def backward(context, grad):
        return 3 * context.saved_tensors[0] ** 2 * grad


class RoundInPlace(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.copy_(torch.from_numpy(x.cpu().numpy().round()))

    @staticmethod
    def backward(context, grad):
        return grad / grad.abs().max().item()


def test_custom_functions():
    def program(device):
        x = leaf(device, 5)
        y = Cube.apply(RoundInPlace.apply(x * 3))
        y.sum().backward()
        return y, x.grad

    assert_agrees(program)
    assert torch.autograd.gradgradcheck(Cube.apply, leaf("tarry", 2, dtype=torch.float64))
    with torch.autocast("tarry"):
        assert Cube.apply(leaf("tarry", 2, dtype=torch.half)).dtype == torch.float32


def test_hooks_see_and_change_values():
    def program(device):
        model, seen = network(device), []
        model[0].register_forward_hook(lambda _module, _inputs, output: output * 2)
        model[1].register_full_backward_hook(lambda _module, before, _after: seen.append(before[0].sum().item()))
        model[2].weight.register_hook(lambda grad: grad.clamp(-0.1, 0.1))
        model[2].bias.register_post_accumulate_grad_hook(lambda bias: seen.append(bias.grad.clone()))
        with torch.autograd.graph.save_on_cpu(pin_memory=True, device_type="tarry"):
            loss = loss_of(model)
        loss.backward()
        assert len(seen) == 2
        return seen, gradients(model)

    assert_agrees(program)


def save_products(_context, op, *_args, **_kwargs):
    return op is torch.ops.aten.addmm.default


CHECKPOINTS = {
    "reentrant": {"use_reentrant": True},
    "not_reentrant": {"use_reentrant": False},
    "selective": {
        "use_reentrant": False,
        "context_fn": functools.partial(checkpoint.create_selective_checkpoint_contexts, save_products),
    },
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpointing_replays_dropout_and_autocast(name):
    def run(call):
        torch.manual_seed(0)
        model, x = network("tarry").insert(1, nn.Dropout()), leaf("tarry", 6, 5)
        with torch.autocast("tarry", torch.bfloat16, cache_enabled=False):
            loss = call(model, x).sum()
        loss.backward()
        return x.grad, gradients(model), torch.rand(3, device="tarry")

    checkpointed = run(functools.partial(checkpoint.checkpoint, **CHECKPOINTS[name]))
    torch.testing.assert_close(checkpointed, run(nn.Module.__call__))


def test_checkpointing_saves_memory_once_the_step_is_optimised():
    def peak_bytes(call):
        blocks = nn.Sequential(*[nn.Sequential(*[nn.Linear(32, 32), nn.Tanh()] * 4) for _ in range(6)]).to("tarry")
        optimizer = torch.optim.SGD(blocks.parameters())
        for _ in range(5):
            tarry.reset_metrics()
            before = tarry.metrics()["peak_bytes"]
            functools.reduce(lambda x, block: call(block, x), blocks, torch.randn(1024, 32).tarry()).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        return tarry.metrics()["peak_bytes"] - before

    assert peak_bytes(functools.partial(checkpoint.checkpoint, use_reentrant=False)) < 0.6 * peak_bytes(
        nn.Module.__call__
    )


def test_a_write_to_a_saved_tensor_is_caught():
    for write in (lambda y: y[1:].add_(1), lambda y: torch._foreach_mul_([y], 2.0)):
        y = leaf("tarry", 3).exp()
        write(y.detach())
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


@pytest.mark.filterwarnings("ignore:Anomaly Detection", "ignore:Error detected")
def test_anomaly_mode_names_the_op_that_made_a_nan():
    with torch.autograd.detect_anomaly(), pytest.raises(RuntimeError, match=r"SqrtBackward0.*nan"):
        (leaf("tarry", 3).abs() * -1).sqrt().sum().backward()


def test_inference_mode():
    def program(device):
        model = network(device)
        with torch.inference_mode():
            y = model(torch.randn(2, 7, 5).to(device)).cumsum(1)
            y[0].mul_(2)
            torch._foreach_add_([y], 1)
        assert y.is_inference()
        return y, y + 1

    assert_agrees(program)


def test_gradients_cross_between_devices():
    def program(device):
        x, scale = leaf("cpu", 4), leaf("cpu")
        (x.to(device, torch.float64).sin() * scale).cpu().sum().backward()
        assert x.grad.is_cpu and scale.grad.is_cpu
        return x.grad, scale.grad

    assert_agrees(program)


def test_function_transforms():
    def program(device):
        model, x = network(device), torch.randn(6, 5).to(device)

        def loss(parameters, row):
            return func.functional_call(model, parameters, row).logsumexp(0)

        parameters = dict(model.named_parameters())
        per_sample = func.vmap(func.grad(loss), (None, 0))(parameters, x)
        return (
            per_sample,
            func.jacrev(model)(x[0]),
            func.hessian(loss, 1)(parameters, x[0]),
            func.jvp(model, (x,), (x,)),
        )

    assert_agrees(program)
    rows = func.vmap(F.dropout, randomness="different")(torch.ones(2, 64, device="tarry"))
    assert not torch.equal(*rows)


def test_forward_mode():
    def program(device):
        x = torch.randn(6, 5).to(device)
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(network(device)(forward_ad.make_dual(x, x * 2)) * x[:, :3]))

    assert_agrees(program)


def test_modes_see_the_program_and_not_its_lowering():
    def program(device):
        model, x = nn.Linear(11, 13).to(device), torch.randn(2, 3, 4, 5, 11).to(device)
        with FlopCounterMode(display=False) as counter, torch.device(device), torch.profiler.profile() as profile:
            y = F.softplus(model(x)) + torch.arange(13)
        assert "aten::softplus" in {event.key for event in profile.key_averages()}
        return y, counter.get_total_flops()

    assert_agrees(program)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "capture",
    [
        pytest.param(lambda model, x: torch.compile(model), id="compile"),
        pytest.param(lambda model, x: torch.export.export(model, (x,)).module(), id="export"),
        # Newer releases have these two only under their private names.
        pytest.param(lambda model, x: torch.jit._trace.trace(model, x), id="trace"),
        pytest.param(lambda model, x: torch.jit._script.script(model), id="script"),
    ],
)
def test_a_captured_model_trains(capture):
    def program(device):
        model = network(device)
        captured = capture(model, torch.ones(6, 5, device=device)) if device == "tarry" else model
        for _ in range(3):
            loss_of(captured).backward()
        return gradients(model)

    assert_agrees(program)


def test_dynamo_does_not_enter_the_lowering():
    def program(device):
        model = nn.Sequential(nn.Linear(5, 3), nn.Softsign(), nn.Softshrink(0.1)).to(device)
        if device == "tarry":
            model.compile(fullgraph=True)
        model(torch.randn(2, 1, 3, 1, 5).to(device)).sum().backward()
        return gradients(model)

    assert_agrees(program)


def test_threads_train_at_once():
    def train(model, batches):
        optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
        for x in batches:
            optimizer.zero_grad()
            loss = model(x.to(model[0].weight.device)).cos().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, model.state_dict()

    def program(device):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(train, [network(device) for _ in range(4)], torch.randn(4, 10, 6, 5)))

    assert_agrees(program)


@pytest.mark.parametrize("frozen", ["", "input", "weight", "bias", "input bias", "weight bias"])
@pytest.mark.parametrize("batch", [(5,), (2, 1, 3)])
def test_a_linear_layer_gives_whichever_gradients_are_wanted(batch, frozen):
    def program(device):
        x, weight, bias = leaf(device, *batch, 4), leaf(device, 3, 4), leaf(device, 3)
        named = {"input": x, "weight": weight, "bias": bias}
        learned = [tensor for name, tensor in named.items() if tensor.requires_grad_(name not in frozen).requires_grad]
        y = F.linear(x, weight, bias).relu_() + F.linear(x, weight).sin()
        seeds = torch.randn(2, *y.shape).to(device)
        batched = torch.autograd.grad(y, learned, seeds, retain_graph=True, is_grads_batched=True)
        one = torch.autograd.grad(y, learned[-1], seeds[0], retain_graph=True)
        first = torch.autograd.grad(y.square().sum(), learned, create_graph=True)
        sum(gradient.square().sum() for gradient in first).backward()
        return batched, one, first, [tensor.grad for tensor in learned]

    assert_agrees(program)


def test_a_linear_layer_notices_that_its_weight_has_changed():
    x, weight = leaf("tarry", 5, 4), leaf("tarry", 3, 4)
    y = F.linear(x, weight).sum()
    weight.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
