"""In the style of image classifiers' scripts: a rank for each GPU that it finds, tcp://, a sampler and meters."""

import argparse
import sys

import torch
import torch.backends.cudnn as cudnn
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BATCH = 8


def make():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    return model, TensorDataset(torch.randn(2 * BATCH, 2, 6, 6), torch.randint(3, (2 * BATCH,)))


def run_epochs(model, loader, move):
    """The sum of the losses, and their count."""
    criterion, optimizer = nn.CrossEntropyLoss(), torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    scheduler, total, count = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5), 0.0, 0
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        for images, target in loader:
            loss = criterion(model(move(images)), move(target))
            total, count = total + loss.item() * len(images), count + len(images)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scheduler.step()
    return [total, count]


def main_worker(gpu, gpus_per_node, args):
    rank, world_size = args.node * gpus_per_node + gpu, args.nodes * gpus_per_node
    dist.init_process_group(backend="nccl", init_method=args.url, world_size=world_size, rank=rank)
    cudnn.benchmark, cudnn.allow_tf32 = True, False
    torch.cuda.set_device(gpu)
    model, data = make()
    model = nn.parallel.DistributedDataParallel(model.cuda(gpu), device_ids=[gpu])
    loader = DataLoader(data, BATCH // world_size, sampler=DistributedSampler(data), pin_memory=True)
    meter = run_epochs(model, loader, lambda tensor: tensor.cuda(gpu, non_blocking=True))
    meter = torch.tensor(meter, dtype=torch.float32, device=torch.device("cuda"))
    dist.all_reduce(meter, dist.ReduceOp.SUM, async_op=False)

    reference, _ = make()
    expected = run_epochs(reference, DataLoader(data, BATCH, sampler=DistributedSampler(data, 1, 0)), lambda x: x)
    torch.testing.assert_close(meter.tolist(), expected, rtol=1e-4, atol=1e-5, check_dtype=False)
    tarry = sys.modules["tarry"]
    assert not tarry.metrics()["fallbacks"], tarry.explain()
    print(f"rank {rank} of {world_size} on", *tarry.devices(), "split:", tarry.metrics()["collectives"] > 0)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("url")
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--node", type=int, default=0)
    found = torch.cuda.device_count()
    mp.spawn(main_worker, nprocs=found, args=(found, parser.parse_args()))
