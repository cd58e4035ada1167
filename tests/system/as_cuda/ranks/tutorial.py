"""In the style of introductions to DDP: `spawn`, env://, a checkpoint that all ranks load, and accumulation."""

import contextlib
import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

# At the top level, so that each rank uses its device even before its function is called.
SCALE = torch.tensor(0.5).cuda()
WORLD_SIZE = 2


def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7), nn.ReLU(), nn.Linear(7, 2))


def fit(model, rows, device, no_sync):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in torch.randn(2, 2, 8, 5, generator=torch.Generator().manual_seed(1)):
        optimizer.zero_grad()
        for number, batch in enumerate(step):
            with no_sync() if number == 0 else contextlib.nullcontext():
                loss = nn.functional.mse_loss(model(batch[rows].to(device)), batch[rows, :2].to(device))
                (loss * SCALE.to(device)).backward()
        optimizer.step()


def worker(rank, port, path):
    os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"] = "127.0.0.1", port
    torch.cuda.set_device(rank)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(build()).to(rank)
    dist.init_process_group("nccl", rank=rank, world_size=WORLD_SIZE)
    model = DDP(model, device_ids=[rank], output_device=rank)
    fit(model, slice(rank, None, WORLD_SIZE), rank, model.no_sync)
    if rank == 0:
        torch.save(model.module.state_dict(), path)
    dist.barrier()
    loaded = torch.load(path, map_location={"cuda:0": f"cuda:{rank}"})
    assert all(tensor.device == torch.device("cuda", rank) for tensor in loaded.values())
    torch.testing.assert_close(loaded, model.module.state_dict())
    metrics = sys.modules["tarry"].metrics()
    assert metrics["collectives"] and metrics["dot_flops"] and not metrics["fallbacks"], metrics
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile() as checkpoint:
        mp.spawn(worker, args=(sys.argv[1], checkpoint.name), nprocs=WORLD_SIZE, join=True)
        fit(expected := build(), slice(None), "cpu", contextlib.nullcontext)
        actual = torch.load(checkpoint.name, map_location="cpu")
    torch.testing.assert_close(actual, expected.state_dict(), rtol=1e-4, atol=1e-5)
    print("the same weights")
