"""An op that falls back to a CPU kernel means on the device what it means on the CPU."""

import pytest
import torch
from agreement import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore:tarry runs")

_library = torch.library.Library("custom", "DEF")


def define(schema, kernel, **options):
    name = _library.define(schema, **options)
    _library.impl(name, kernel, "CPU")
    return getattr(torch.ops.custom, name)


def draw(x, generator=None):
    return torch.rand(x.shape, generator=generator)


def add_in_turn(tensors):
    for number, tensor in enumerate(tensors, 1):
        if tensor is not None:
            tensor.mul_(2).add_(number)


noise = define("noise(Tensor x, Generator? generator=None) -> Tensor", draw)
tagged_noise = define(
    "tagged(Tensor x, Generator? generator=None) -> Tensor", draw, tags=torch.Tag.nondeterministic_seeded
)
required_noise = define("required(Tensor x, Generator generator) -> Tensor", draw)
implicit_noise = define("implicit(Tensor x) -> Tensor", draw)
views = define(
    "views(Tensor(a -> *) x) -> Tensor(a)[]",
    lambda x: [x[0], x.t(), x[1:, ::2], x.view(torch.int32), x[:1].expand(2, -1)],
)
identity = define("identity(Tensor(a) x) -> Tensor(a)", lambda x: x)
twins = define("twins(Tensor x) -> (Tensor, Tensor, Tensor)", lambda x: (y := x * 2, y[1], y))
update_both = define("update_both(Tensor(a!) a, Tensor(b!) b) -> ()", lambda a, b: add_in_turn([a, b]))
update_all = define("update_all(Tensor(a!)?[] tensors) -> ()", add_in_turn)
write_then_read = define("write_then_read(Tensor(a!) a, Tensor b) -> Tensor", lambda a, b: a.fill_(7).sum() + b)
reshape = define("reshape(Tensor(a!) x) -> ()", lambda x: add_in_turn([x.resize_(3, 4).fill_(1).t_()[1]]))
rebind = define("rebind(Tensor(a!) x) -> ()", lambda x: add_in_turn([x.set_(torch.ones(5))]))
describe = define("describe(Tensor x) -> int[]", lambda x: [*x.stride(), x.storage_offset()])


def matrix(device):
    return torch.arange(12.0).view(3, 4).to(device)


@pytest.mark.parametrize("op", [noise, tagged_noise, implicit_noise], ids=str)
def test_with_no_generator_the_numbers_are_those_of_the_cpu(op):
    assert_agrees(lambda device: [op(matrix(device)), op(matrix(device)), torch.rand(2)], rtol=0, atol=0)


@pytest.mark.parametrize("op", [noise, tagged_noise, required_noise], ids=str)
@pytest.mark.parametrize("device", ["cpu", "tarry"])
def test_a_generator_that_is_given_advances_and_no_other_does(op, device):
    x, generator = matrix("tarry"), torch.Generator(device)
    defaults = torch.get_rng_state(), torch.tarry.get_rng_state()
    draws = [[op(x, generator.manual_seed(seed)).tolist(), op(x, generator).tolist()] for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]
    assert draws[0][0] != draws[0][1]
    torch.testing.assert_close((torch.get_rng_state(), torch.tarry.get_rng_state()), defaults)


def test_a_result_that_is_a_view_aliases_its_argument():
    def program(device):
        base = torch.arange(20.0).view(5, 4).to(device)
        results = views(base[2:])
        results[0].add_(100)
        results[2].neg_()
        base[4] = 0
        identity(base).mul_(2)
        return base, results, [(y.stride(), y.storage_offset()) for y in results]

    assert_agrees(program)


def test_results_alias_each_other():
    def program(device):
        whole, row, again = twins(matrix(device))
        row.zero_()
        return whole, again

    assert_agrees(program)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: update_both(x, x),
        lambda x: update_both(x[:2], x[1:]),
        lambda x: update_both(x[:, 1], x.t()),
        lambda x: update_all([x[1], None, x[:, ::2], x]),
        lambda x: write_then_read(x[1], x[:, 2]),
        lambda x: write_then_read(x[0], x[:1].expand(2, 4)),
        lambda x: describe(x[1:, ::2]),
        lambda x: reshape(x[2]),
        lambda x: (reshape(y := x[:0].clone()), y, y.stride()),
        lambda x: (rebind(y := x[:]), y),
    ],
)
def test_a_kernel_sees_and_writes_the_same_memory_as_on_the_cpu(call):
    assert_agrees(lambda device: (call(x := matrix(device)), x))


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_a_kernel_of_pytorch_knows_that_a_gradient_will_be_needed():
    """Otherwise this kernel would not record where each maximum was."""

    def program(device):
        x = torch.randn(4, 2).to(device).requires_grad_()
        return torch.autograd.grad(torch.sparse.mm(matrix("cpu").to_sparse_csr().to(device), x, "amax").sum(), x)

    assert_agrees(program)


def test_autograd_notices_that_a_saved_tensor_was_written():
    x, y = matrix("tarry").requires_grad_(), matrix("tarry")
    product = (x * y).sum()
    write_then_read(y, y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
