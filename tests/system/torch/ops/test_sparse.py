"""Sparse tensors and sparse gradients."""

import copy
import pickle

import pytest
import tarry
import torch
from agreement import assert_agrees
from torch import nn, optim

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks", "ignore:Sparse CSR tensor support")


@pytest.fixture
def only_coalescing_falls_back():
    tarry.reset_metrics()
    yield
    assert set(tarry.metrics()["fallbacks"]) <= {"aten::_unique2"}, tarry.explain()


def adjacency(device):
    return torch.sparse_coo_tensor([[0, 2, 2, 0], [1, 0, 3, 1]], torch.randn(4), (3, 4), device=device)


@pytest.mark.usefixtures("only_coalescing_falls_back")
@pytest.mark.parametrize(
    ("kind", "options"),
    [(optim.SparseAdam, {}), (optim.Adagrad, {}), (optim.SGD, {}), (optim.SGD, {"momentum": 0.9})],
    ids=str,
)
def test_an_embedding_trains_on_sparse_gradients(kind, options):
    def program(device):
        table = nn.Embedding(9, 3, sparse=True).to(device)
        optimizer = kind(table.parameters(), lr=0.1, **options)
        for _ in range(3):
            optimizer.zero_grad()
            for tokens in torch.randint(9, (2, 4)):
                table(tokens.to(device)).sin().sum().backward()
            assert table.weight.grad.is_sparse
            optimizer.step()
        return table.weight

    assert_agrees(program)


@pytest.mark.usefixtures("only_coalescing_falls_back")
def test_a_sparse_matrix_multiplies_a_dense_one():
    def program(device):
        matrix, x = adjacency(device), torch.randn(4, 2).to(device).requires_grad_()
        products = torch.sparse.mm(matrix, x), matrix @ x, torch.addmm(x[0], -matrix / 2, x, beta=2, alpha=3)
        sum(products).square().sum().backward()
        return products, x.grad, (matrix + matrix * 2).t().to_dense(), matrix.coalesce().values()

    assert_agrees(program)


@pytest.mark.usefixtures("only_coalescing_falls_back")
@pytest.mark.parametrize("padding", [None, 1])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags_of_embeddings_have_a_sparse_gradient(mode, padding):
    def program(device):
        table = nn.EmbeddingBag(6, 3, mode=mode, sparse=True, padding_idx=padding).to(device)
        words, offsets = torch.tensor([1, 4, 4, 0, 1, 2]).to(device), torch.tensor([0, 3, 3, 5]).to(device)
        table(words, offsets, torch.rand(6).to(device) if mode == "sum" else None).sin().sum().backward()
        assert table.weight.grad.is_sparse
        return table.weight.grad.to_dense()

    assert_agrees(program)


@pytest.mark.usefixtures("only_coalescing_falls_back")
@pytest.mark.parametrize("density", [0, 0.5])
def test_a_dense_matrix_becomes_a_sparse_one(density):
    def program(device):
        dense = (torch.randn(4, 3) * (torch.rand(4, 3) < density)).to(device).t().requires_grad_()
        coordinates, rows = dense.to_sparse(), dense.detach().to_sparse_csr()
        coordinates.to_dense().square().sum().backward()
        return coordinates.indices(), coordinates.values(), rows.crow_indices(), rows.values(), dense.grad

    assert_agrees(program)


@pytest.mark.filterwarnings("ignore:tarry runs")
def test_other_sparse_ops_fall_back():
    def program(device):
        matrix = adjacency(device)
        results = [torch.sparse.softmax(matrix, 1), matrix * matrix, matrix.to_dense().to_sparse(1)]
        results += [matrix.coalesce().sin_(), copy.deepcopy(matrix), pickle.loads(pickle.dumps(matrix))]
        assert all(result.is_sparse and result.device.type == device for result in results)
        assert "nnz=4" in repr(matrix)
        with pytest.raises(RuntimeError, match="size"):
            torch.ones(3, 5, device=device).add_(matrix)
        return [result.cpu().to_dense() for result in results]

    assert_agrees(program)


@pytest.mark.usefixtures("only_coalescing_falls_back")
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc], ids=str)
@pytest.mark.parametrize("density", [0, 0.4])
def test_a_compressed_matrix_multiplies_a_dense_one(layout, density):
    def program(device):
        entries = (torch.randn(5, 4) * (torch.rand(5, 4) < density)).index_fill(0, torch.tensor([0, 4]), 0)
        coordinates = entries.to_sparse().to(device)
        matrix = coordinates.to_sparse_csr() if layout == torch.sparse_csr else coordinates.to_sparse_csc()
        x, rows = torch.randn(4, 2).to(device).requires_grad_(), coordinates.to_sparse_csr()
        products = [matrix @ x, (x.t() @ matrix.t()).t(), torch.addmm(x[0], rows, x, beta=2, alpha=3)]
        products += [torch.sparse.mm(rows, x, reduction) for reduction in ("sum", "mean")]
        sum(products).square().sum().backward()
        return products, x.grad, rows.crow_indices(), matrix.values()

    assert_agrees(program)


@pytest.mark.filterwarnings("ignore:tarry runs")
@pytest.mark.parametrize("reduction", ["mean", "amax"])
def test_a_reduced_product_has_a_gradient_for_the_matrix(reduction):
    def program(device):
        matrix = adjacency("cpu").to_sparse_csr().to(device).requires_grad_()
        x = torch.randn(4, 2).to(device).requires_grad_()
        gradients = torch.autograd.grad(torch.sparse.mm(matrix, x, reduction).square().sum(), (matrix, x))
        return [gradient.to_dense() for gradient in gradients]

    assert_agrees(program)


@pytest.mark.filterwarnings("ignore:tarry runs")
def test_other_ops_of_a_compressed_matrix_fall_back():
    def program(device):
        matrix, x = adjacency("cpu").to_sparse_csr().to(device), torch.randn(4, 2).to(device).requires_grad_()
        product = matrix @ x
        product.square().sum().backward()
        assert "nnz=3" in repr(matrix) and matrix.values().device.type == device
        return product, x.grad, matrix.clone().mul_(2).to_dense(), matrix.t().to_sparse_coo().to_dense()

    assert_agrees(program)
