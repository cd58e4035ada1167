"""Prints the devices of each rank, and whether its collectives were recorded, for several ways of starting ranks."""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import tarry
import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def run(rank, size, directory, early):
    """With `early`, the model is made and used before the group."""

    def make():
        # Under torchrun, the processes must work alike until they are ranks.
        torch.manual_seed(0 if dist.is_torchelastic_launched() else rank)
        model = torch.nn.Linear(4, 4, bias=False).cuda(rank)
        return model, model(torch.ones(8, 4, device=f"cuda:{rank}")).detach() * 2

    if early:
        model, output = make()
        before = output.cpu()
        pending = output + 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dist.init_process_group("nccl", f"file://{directory}/store", rank=rank, world_size=size)
    if early:
        torch.testing.assert_close([output.cpu(), pending.cpu()], [before, before + 1])
    else:
        model, _ = make()
    assert torch.cuda.device_count() == size

    model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    torch.manual_seed(0)
    expected = torch.nn.Linear(4, 4, bias=False).weight.detach()
    for _ in range(2):
        optimizer.zero_grad()
        model(torch.full((8, 4), rank + 1.0).cuda()).mean().backward()
        optimizer.step()
        expected -= (size + 1) / 8
    torch.testing.assert_close(model.module.weight.detach().cpu(), expected)
    assert tarry.from_local(torch.tensor([rank])).tolist() == list(range(size))
    warned = any("through the host" in str(warning.message) for warning in caught)
    (directory / f"{rank}.json").write_text(json.dumps([" ".join(tarry.devices()), warned]))
    dist.destroy_process_group()


def start(way, size, directory, early):
    if way == "start_processes":
        return mp.start_processes(run, (size, directory, early), nprocs=size, start_method="fork")
    children = [mp.get_context("fork").Process(target=run, args=(rank, size, directory, early)) for rank in range(size)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert not any(child.exitcode for child in children)


if __name__ == "__main__":
    if "RANK" in os.environ:
        run(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), Path(sys.argv[1]), sys.argv[2] == "early")
        sys.exit()
    results = []
    for way, size, when in json.loads(sys.argv[1]):
        with tempfile.TemporaryDirectory() as directory:
            start(way, size, Path(directory), when == "early")
            results.append([json.loads(Path(directory, f"{rank}.json").read_text()) for rank in range(size)])
    print(json.dumps(results))
