"""A script for `python -m tarry.xla` that uses all it supplies, in both spellings."""

import importlib
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.xla_backend
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.utils.utils as xu
from torch_xla import runtime as xr
from torch_xla.test import test_utils


def refusal(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return str(error)
    return ""


def unsupported_names():
    assert "torch_xla.amp is unsupported" in refusal(importlib.import_module, "torch_xla.amp")
    assert "xla_model.send is unsupported" in refusal(getattr, xm, "send")
    assert "runtime.use_spmd is unsupported" in refusal(exec, "from torch_xla.runtime import use_spmd")


def collectives(rank, size, device):
    ranks, own = range(size), torch.tensor([[rank + 1.0, 1.0]]).to(device)
    total = sum(ranks) + size
    assert xm.all_reduce(xm.REDUCE_SUM, own, scale=0.5).tolist() == [[total / 2, size / 2]]
    assert xm.all_gather(own, dim=1).tolist() == [[number for other in ranks for number in (other + 1, 1)]]
    assert xm.all_gather(own[0, 0]).tolist() == [other + 1 for other in ranks]
    both = [own.clone(), own.long()]
    assert xm.all_reduce(xm.REDUCE_MAX, both) is both
    assert [tensor.tolist() for tensor in both] == [[[size, 1]]] * 2
    assert xm.mesh_reduce("order", f"rank {rank}", list) == [f"rank {other}" for other in ranks]
    assert xm.mesh_reduce("tensors", own, sum).tolist() == [[total, size]]
    assert xm.rendezvous("bytes", b"x" * rank) == [b"x" * other for other in ranks]
    assert size == 1 or "rank 1 is at 'place 1'" in refusal(xm.rendezvous, f"place {rank}")


def training(rank, size, device, directory):
    model = torch.nn.Linear(1, 1, bias=False)
    model.register_buffer("count", torch.tensor(rank + 3))
    torch.nn.init.constant_(model.weight, rank + 10)
    xm.broadcast_master_param(model.to(device))
    optimizer, events, mean = torch.optim.SGD(model.parameters(), lr=1), [], (size + 1) / 2
    samples = xu.SampleGenerator(data={"x": torch.tensor([rank + 1.0]), "name": "one"}, sample_count=2)
    loader, once = pl.MpDeviceLoader(samples, device), pl.ParallelLoader(samples, [device]).per_device_loader(device)
    assert len(samples) == len(loader) == len(once) == 2
    for batch in (batch for batches in (loader, loader, once) for batch in batches):
        assert batch["x"].device == device and batch["name"] == "one"
        optimizer.zero_grad()
        loss = model(batch["x"]).sum()
        loss.backward()
        xm.optimizer_step(optimizer)
        xm.add_step_closure(lambda loss: events.append(loss.item()), (loss,), run_async=bool(rank))
        events.append("step")
    assert events == [event for step in range(6) for event in ("step", (10 - step * mean) * (rank + 1))]

    xm.save(model.state_dict(), directory / f"{rank}.pt")
    xm.rendezvous("saved")
    assert [path.name for path in directory.glob("*.pt")] == ["0.pt"]
    saved = torch.load(directory / "0.pt")
    assert (saved["weight"].item(), saved["count"].item(), saved["weight"].device.type) == (10 - 6 * mean, 3, "cpu")

    dist.init_process_group("xla", init_method="xla://")
    optimizer.zero_grad()
    wrapped = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    wrapped(batch["x"]).sum().backward()
    xm.mark_step()
    torch_xla.sync(wait=True)
    assert model.weight.grad.item() == mean


def reports(device):
    tracker, scalars = xm.RateTracker(), []
    tracker.add(8)
    assert tracker.rate() > 0 and tracker.global_rate() > 0
    assert "executions" in met.metrics_report() and test_utils.now().count(":") == 2
    assert test_utils.get_summary_writer(None) is None
    test_utils.close_summary_writer(None)
    test_utils.print_training_update(device, 2, 0.5, 3, 4, epoch=1)

    class Writer:
        def add_scalar(self, *arguments):
            scalars.append(arguments)

    test_utils.write_to_summary(Writer(), 7, {"accuracy": 0.9}, write_xla_metrics=True)
    assert scalars[0] == ("accuracy", 0.9, 7) and len(scalars) > 1


def main(index, directory):
    size, device = xr.world_size(), torch_xla.device()
    assert index == xr.global_ordinal() == xr.local_ordinal() == xm.get_ordinal() == xm.get_local_ordinal()
    assert (size, device, index == 0) == (xm.xrt_world_size(), xm.xla_device(), xm.is_master_ordinal())
    unsupported_names()
    collectives(index, size, device)
    training(index, size, device, directory)
    reports(device)
    xm.rendezvous("end")
    xm.master_print(f"all is well on {size} ranks")


if __name__ == "__main__":
    alone = []
    if xr.world_size() == 1:
        torch_xla.launch(alone.append, debug_single_process=True)
        assert alone == [0]
    xmp.spawn(main, args=(Path(sys.argv[1]),))
