"""PyTorch Geometric."""

import tarry
import torch
import torch.nn.functional as F
import torch_geometric
import torch_geometric.nn as gnn
import torch_geometric.transforms as T
from cases import assert_agrees, case, device, each, main
from torch import nn
from torch_geometric import EdgeIndex, utils
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import DataLoader, PrefetchLoader


def graph(nodes=12):
    edges = utils.to_undirected(utils.remove_self_loops(torch.randint(nodes, (2, 2 * nodes)))[0])
    return Data(torch.randn(nodes, 6), edges, torch.randn(edges.size(1), 3), torch.randint(4, (1,)))


def with_gradients(module, result):
    result.float().square().mean().backward()
    return result, [p.grad for p in module.parameters() if p.grad is not None]


@case
def choice_of_device():
    assert torch.ones(1, device=torch_geometric.device("auto")).is_tarry
    assert torch_geometric.device("cpu") == torch.device("cpu")
    for options in ({}, {"device": device()}, {"device": torch.ones(1, device=device()).device}):
        batches = list(PrefetchLoader(DataLoader([graph() for _ in range(4)], 2), **options))
        assert len(batches) == 2 and all(batch.x.is_tarry and batch.batch.is_tarry for batch in batches)
    assert all(batch.x.is_cpu for batch in PrefetchLoader(DataLoader([graph()]), "cpu"))
    if device() == "cuda":
        assert graph().cuda().is_cuda and graph().cuda(0).x.is_tarry


@case
def seeding():
    draws = []
    for _ in range(2):
        torch_geometric.seed_everything(5)
        draws.append(torch.rand(3, device=device()).tolist())
    assert draws[0] == draws[1]


CONVOLUTIONS = {
    "gcn": lambda: gnn.GCNConv(6, 4),
    "sage": lambda: gnn.SAGEConv(6, 4, aggr=["mean", "max"]),
    "gat": lambda: gnn.GATConv(6, 2, heads=2),
    "gatv2": lambda: gnn.GATv2Conv(6, 2, heads=2),
    "gin": lambda: gnn.GINConv(gnn.MLP([6, 8, 4])),
    "cheb": lambda: gnn.ChebConv(6, 4, 3),
    "transformer": lambda: gnn.TransformerConv(6, 2, heads=2, beta=True),
    "edge": lambda: gnn.EdgeConv(nn.Linear(12, 4)),
    "gen": lambda: gnn.GENConv(6, 4, aggr="softmax", learn_t=True),
    "gated": lambda: gnn.GatedGraphConv(6, 2),
    "pna": lambda: gnn.PNAConv(6, 4, ["min", "std"], ["amplification"], torch.arange(5)),
    "gps": lambda: gnn.GPSConv(6, gnn.GraphConv(6, 6), heads=2),
}


@each(**CONVOLUTIONS)
def convolution(make):
    def program(where):
        data, layer = graph().to(where), make().to(where)
        return with_gradients(layer, layer(data.x, data.edge_index))

    assert_agrees(program)


@each(**{name: CONVOLUTIONS[name] for name in ("gcn", "sage", "gat", "gin", "transformer")})
def under_autocast(make):
    def program(where):
        data, layer = graph().to(where), make().to(where)
        with torch.autocast(where, torch.float16, enabled=where != "cpu"):
            result = layer(data.x, data.edge_index)
        return with_gradients(layer, result.float())

    assert_agrees(program, atol=0.02)


@each(
    coo=lambda edges: utils.to_torch_coo_tensor(edges, size=12),
    csr=lambda edges: utils.to_torch_csr_tensor(edges, size=12),
    sorted_index=lambda edges: EdgeIndex(edges, sparse_size=(12, 12)).sort_by("col")[0],
)
def sparse_adjacency(convert):
    def program(where):
        data, layers = (
            graph().to(where),
            nn.ModuleList([gnn.GCNConv(6, 4), gnn.GraphConv(4, 4, "mean"), gnn.GINConv(nn.Tanh())]),
        )
        x, adjacency = data.x, convert(data.edge_index)
        for layer in layers.to(where):
            x = layer(x, adjacency)
        return with_gradients(layers, x)

    assert_agrees(program)


@case
def sparse_transform():
    def program(where):
        data, layer = T.Compose([T.ToSparseTensor(attr=None), T.ToDevice(where)])(graph()), gnn.GCNConv(6, 4).to(where)
        return with_gradients(layer, layer(data.x, data.adj_t))

    assert_agrees(program)


@case
def graph_classification():
    def program(where):
        layers = nn.ModuleList([gnn.GINEConv(nn.Linear(6, 4), edge_dim=3), gnn.GraphNorm(4)]).to(where)
        optimizer = torch.optim.SGD(layers.parameters(), lr=0.1)
        for batch in DataLoader([graph(5 + i) for i in range(6)], 3, shuffle=True):
            batch = batch.to(where)
            x = layers[1](layers[0](batch.x, batch.edge_index, batch.edge_attr), batch.batch)
            logits = gnn.global_mean_pool(x, batch.batch) + gnn.global_max_pool(x, batch.batch)
            optimizer.zero_grad()
            F.cross_entropy(logits, batch.y).backward()
            optimizer.step()
        return layers.state_dict()

    assert_agrees(program)


@case
def pooling_and_utilities():
    def program(where):
        batch = Batch.from_data_list([graph(7).to(where), graph(9).to(where)])
        x, edges, index = batch.x, batch.edge_index, batch.batch
        return (
            gnn.TopKPooling(6).to(where)(x, edges, batch=index)[:2],
            gnn.Set2Set(6, 2).to(where)(x, index),
            gnn.aggr.MaxAggregation()(x, ptr=batch.ptr),
            gnn.aggr.MedianAggregation().to(where)(x, index),
            gnn.aggr.MulAggregation()(x, index),
            utils.to_dense_batch(x, index),
            utils.to_dense_adj(edges, index),
            utils.k_hop_subgraph(0, 2, edges, relabel_nodes=True),
            utils.subgraph(index == 1, edges, relabel_nodes=True)[0],
            utils.to_undirected(edges[:, ::2]),
            utils.negative_sampling(edges).shape[0],
        )

    assert_agrees(program)


@case
def heterogeneous_graph():
    def program(where):
        data = HeteroData(user={"x": torch.randn(12, 6)}, item={"x": torch.randn(12, 5)})
        data["user", "buys", "item"].edge_index = graph().edge_index
        data = T.ToUndirected()(data).to(where)
        layers = nn.ModuleList([gnn.HGTConv({"user": 6, "item": 5}, 4, data.metadata()), gnn.RGCNConv(4, 3, 2)])
        layers.to(where)
        x, plain = layers[0](data.x_dict, data.edge_index_dict), data.to_homogeneous()
        return with_gradients(layers, layers[1](torch.cat(list(x.values())), plain.edge_index, plain.edge_type))

    assert_agrees(program)


@case
def lazy_sizes():
    """The weights are drawn on the device."""
    data = HeteroData(user={"x": torch.randn(12, 6)}, item={"x": torch.randn(12, 5)})
    data["user", "buys", "item"].edge_index = graph().edge_index
    data = T.ToUndirected()(data).to(device())
    model = gnn.to_hetero(gnn.GraphSAGE(-1, 4, 1), data.metadata()).to(device())
    result = model(data.x_dict, data.edge_index_dict)["item"].cpu()
    torch.testing.assert_close(result, model.cpu()(data.cpu().x_dict, data.edge_index_dict)["item"])


@case
def profile_helpers():
    from torch_geometric import profile

    data, layer = graph().to(device()), gnn.GraphConv(6, 4).to(device())
    with profile.timeit(log=False) as timer:
        kept = layer(data.x, data.edge_index)
    assert timer.duration > 0 and tarry.metrics()["dot_flops"] and kept.isfinite().all()
    assert profile.get_data_size(data) == profile.get_data_size(data.clone().cpu())
    assert profile.get_model_size(layer) > 4 * profile.count_parameters(layer)
    assert profile.get_gpu_memory_from_gc() > 0
    profile.nvtxit()(layer.forward)(data.x, data.edge_index)


@case
def data_parallel():
    class Model(gnn.GraphConv):
        def forward(self, data):
            return super().forward(data.x, data.edge_index)

    if device() == "cuda":
        graphs, model = [graph(), graph()], Model(6, 4)
        expected = model(Batch.from_data_list(graphs))
        for indices in (None, [0, 1]):
            torch.testing.assert_close(gnn.DataParallel(model, indices).cuda()(graphs).cpu(), expected)


if __name__ == "__main__":
    main()
