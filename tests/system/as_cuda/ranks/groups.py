"""The ways in which CUDA programs make and use process groups. The ranks are forks, which need not import again."""

import os
import sys
import tempfile
from pathlib import Path

import tarry
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

SIZE = 2


def total(rank, group=None):
    value = torch.tensor([rank + 1.0], device=f"cuda:{rank}")
    dist.all_reduce(value, group=group)
    return value.item()


def backends(rank, directory):
    device = torch.device("cuda", rank)
    assert dist.is_nccl_available() and dist.is_backend_available("nccl") and torch.cuda.device_count() == SIZE
    for number, (backend, device_id) in enumerate(
        [
            (dist.Backend.NCCL, device),
            ("cuda:nccl", None),
            ("cpu:gloo,cuda:nccl", rank),
            (None, None),
            (None, device),
            ("gloo", None),
        ]
    ):
        store = f"file://{directory}/{number}"
        dist.init_process_group(backend, store, rank=rank, world_size=SIZE, device_id=device_id)
        assert dist.get_backend() == (backend or "nccl")
        tarry.reset_metrics()
        assert total(rank) == 3 and tarry.metrics()["collectives"] == 1, backend
        assert total(rank, dist.new_group()) == total(rank, dist.new_group(backend="gloo")) == 3
        own = [dist.new_group([other], backend="nccl") for other in range(SIZE)][rank]
        assert total(rank, own) == rank + 1 and dist.get_backend(own) == "nccl"
        dist.barrier(device_ids=[rank])

        gathered, sent = [None] * SIZE, [{"from": rank}]
        dist.all_gather_object(gathered, f"rank {rank}")
        dist.broadcast_object_list(sent, src=1, device=device)
        assert (gathered, sent) == (["rank 0", "rank 1"], [{"from": 1}])

        mine, theirs = torch.full((2,), rank, device=device), torch.full((2,), -1, device=device)
        exchange = [dist.P2POp(dist.isend, mine, 1 - rank), dist.P2POp(dist.irecv, theirs, 1 - rank)]
        for work in dist.batch_isend_irecv(exchange):
            work.wait()
        assert theirs.tolist() == [1 - rank] * 2 and theirs.device == device

        model = DistributedDataParallel(nn.Linear(2, 1, bias=False).to(device), [device], output_device=device)
        model(torch.full((1, 2), 1.0 + 2 * rank)).sum().backward()
        assert model.module.weight.grad.tolist() == [[2, 2]]
        dist.destroy_process_group()


def gloo_alone(rank, directory):
    """No mesh is formed, so tensors on the device go through the host."""
    model = nn.Linear(2, 1, bias=False).cuda(rank)
    dist.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=SIZE)
    wrapped = DistributedDataParallel(model, device_ids=[rank])
    wrapped(torch.full((1, 2), 1.0 + 2 * rank).cuda()).sum().backward()
    assert model.weight.grad.tolist() == [[2, 2]] and len(tarry.devices()) == 1
    dist.barrier()


def steady_steps(rank, directory):
    """A step with its all-reduce is one graph."""
    dist.init_process_group("nccl", f"file://{directory}/store", rank=rank, world_size=SIZE)
    model = DistributedDataParallel(network().cuda(rank), device_ids=[rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(7):
        if step == 5:
            tarry.reset_metrics()
        optimizer.zero_grad()
        model(torch.randn(4, 6).cuda(rank)).sum().backward()
        optimizer.step()
    metrics = tarry.metrics()
    assert (metrics["executions"], metrics["graphs_compiled"]) == (2, 0), tarry.explain()


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))


def train(model, rows, device, optimizer=None):
    """The outputs for one fixed input after three steps."""
    optimizer = optimizer or torch.optim.Adam(model.parameters(), lr=0.01)
    batches = torch.randn(4, SIZE * 3, 6, generator=torch.Generator().manual_seed(1)).to(device)
    for batch in batches[:3]:
        optimizer.zero_grad()
        model(batch[rows]).float().square().mean().backward()
        optimizer.step()
    return model(batches[3]).detach().float().cpu()


def wrappers(rank, directory):
    from torch.distributed.checkpoint import load, save
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{directory}/store", rank=rank, world_size=SIZE)
    reference, rows = network(), slice(rank, None, SIZE)
    expected = train(reference, slice(None), "cpu")

    def check(model, optimizer=None, tolerance=1e-4):
        torch.testing.assert_close(train(model, rows, "cuda", optimizer), expected, rtol=tolerance, atol=tolerance)

    zero, compressed = (DistributedDataParallel(network().cuda(), device_ids=[rank]) for _ in range(2))
    check(zero, optimizer := ZeroRedundancyOptimizer(zero.parameters(), torch.optim.Adam, lr=0.01))
    optimizer.consolidate_state_dict()
    assert rank or len(optimizer.state_dict()["state"]) == 4
    compressed.register_comm_hook(None, bf16_compress_hook)
    check(compressed, tolerance=0.02)
    check(FullyShardedDataParallel(network(), device_id=torch.cuda.current_device()))
    check(FullyShardedDataParallel(network().to(rank), use_orig_params=True))
    check(fully_shard(network().cuda(), mp_policy=MixedPrecisionPolicy(torch.bfloat16)), tolerance=0.03)

    mesh = init_device_mesh("cuda", (SIZE,))
    check(sharded := fully_shard(network(), mesh=mesh))
    save(get_model_state_dict(sharded), checkpoint_id=directory / "checkpoint")
    restored = fully_shard(network(), mesh=mesh)
    load(get_model_state_dict(restored), checkpoint_id=directory / "checkpoint")
    whole = get_model_state_dict(restored, options=StateDictOptions(full_state_dict=True))
    torch.testing.assert_close(whole, reference.state_dict(), rtol=1e-4, atol=1e-4, check_device=False)

    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    split = parallelize_module(network().cuda(), mesh, plan)
    torch.testing.assert_close(train(split, slice(None), "cuda"), expected, rtol=1e-4, atol=1e-4)

    with torch.device("meta"):
        deferred = fully_shard(nn.Linear(6, 8), mesh=mesh)
    deferred.to_empty(device="cuda").reset_parameters()
    first = deferred.weight.full_tensor().detach().clone()
    deferred.reset_parameters()
    assert torch.cat([first, deferred.weight.full_tensor()]).unique().numel() == 2 * first.numel()
    assert not tarry.metrics()["fallbacks"], tarry.explain()


def fail(rank, directory):
    dist.init_process_group("nccl", f"file://{directory}/store", rank=rank, world_size=SIZE)
    if rank == 1:
        raise KeyError("a typo")
    total(rank)


def failure(directory):
    """Whichever rank ends first, the parent hears of the cause."""
    try:
        start(fail, directory)
    except mp.ProcessRaisedException as error:
        assert "a typo" in str(error), error
    else:
        raise AssertionError("no rank failed")


def start(function, directory):
    mp.start_processes(function, (directory,), nprocs=SIZE, start_method="fork")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.backends.cudnn.allow_tf32 = False
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as directory:
            failure(Path(directory)) if name == "failure" else start(globals()[name], Path(directory))
        print(name, "holds")
