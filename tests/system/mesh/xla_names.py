"""A script for `python -m tarry.xla` that uses all it supplies, in both spellings."""

import importlib
import json
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_env_vars as xenv
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.debug.profiler as xp
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.xla_backend
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.utils.utils as xu
from torch_xla import runtime as xr
from torch_xla.amp import GradScaler, autocast, syncfree
from torch_xla.test import test_utils


def refusal(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return str(error)
    return ""


def unsupported_names():
    assert "torch_xla.experimental is unsupported" in refusal(importlib.import_module, "torch_xla.experimental")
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


def scaled_steps(device, make_optimizer, scaler, size):
    """The weight after three steps, of which the second overflows on the first rank alone."""
    weight = torch.nn.Parameter(torch.ones(1, 1, device=device))
    optimizer = make_optimizer([weight], lr=0.25, weight_decay=0.5)
    for step in range(3):
        optimizer.zero_grad()
        x = torch.full((1, 1), float("inf") if (step, xr.global_ordinal()) == (1, 0) else 2.0).to(device)
        with autocast(device):
            y = x @ weight
        assert y.dtype == torch.bfloat16
        scaler.scale(y.float().sum()).backward()
        xm.all_reduce("sum", xm._fetch_gradients(optimizer), scale=1 / size)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2**15
    return weight.item()


def plain_steps(make_optimizer, gradients):
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = make_optimizer([weight], lr=0.25, weight_decay=0.5)
    for gradient in gradients:
        weight.grad = torch.tensor([gradient])
        optimizer.step()
    return weight.item()


def mixed_precision(size, device):
    assert xm.xla_device_hw(device) == xr.device_type() == "CUDA"
    for optimizer, plain, use_zero_grad, gradients in [
        (torch.optim.SGD, torch.optim.SGD, False, [2.0, 2.0]),
        (torch.optim.SGD, torch.optim.SGD, True, [2.0, 0.0, 2.0]),
        (syncfree.SGD, torch.optim.SGD, False, [2.0, 2.0]),
        (syncfree.AdamW, torch.optim.AdamW, True, [2.0, 2.0]),
    ]:
        actual = scaled_steps(device, optimizer, GradScaler(use_zero_grad=use_zero_grad), size)
        assert abs(actual - plain_steps(plain, gradients)) < 1e-5, optimizer

    weight = torch.nn.Parameter(torch.ones(1, 1, device=device))
    optimizer, weight.grad = syncfree.Adam([weight], lr=0.5), torch.ones_like(weight)
    for found_inf in (2.0, 0.0):
        optimizer.step(found_inf=torch.tensor(found_inf, device=device))
    assert abs(weight.item() - 0.5) < 1e-5
    with torch.autocast("xla"):
        assert (weight @ weight).dtype == torch.bfloat16


def profiles(rank, device, directory):
    @xp.trace_me("double")
    @torch_xla.compile
    def double(x):
        return x * 2

    x, ended, directory = torch.ones(4).to(device), [], directory / f"traces-{rank}"
    assert (xp.start_server(9012) is not None) == (rank == 0)
    xp.start_trace(directory)
    assert "already" in refusal(xp.start_trace, directory)
    with xp.StepTrace("step", step_num=0), xp.Trace("inner"):
        x = double(double(x))
        xm.add_step_closure(ended.append, (True,))
    assert ended and x.tolist() == [4] * 4
    xp.stop_trace()
    (path,) = directory.iterdir()
    assert any("mul" in event.get("name", "") for event in json.loads(path.read_text())["traceEvents"])

    assert "unsupported" in refusal(xp.trace, "localhost:1", directory)
    xp.trace_detached("localhost:9012", directory / "detached", duration_ms=1)
    for thread in threading.enumerate():
        if thread.name == "tarry trace":
            thread.join()
    assert len(list((directory / "detached").iterdir())) == 1


def runtime(rank, size, device):
    assert (xr.process_index(), xu.getenv_as(xenv.LOCAL_RANK, int, 0), xr.host_index()) == (rank, rank, 0)
    assert xr.process_count() == xr.local_process_count() == xr.local_device_count() == xr.global_device_count() == size
    assert (xr.addressable_device_count(), torch_xla.device_count(), torch_xla.devices()) == (1, 1, [device])
    assert xr.get_master_ip() == "127.0.0.1" and xu.getenv_as("NO_SUCH_VARIABLE", int, 7) == 7
    draws = [(torch_xla.manual_seed(3), torch.rand((), device=device).item())[1] for _ in range(2)]
    assert draws[0] == draws[1]
    memory = xm.get_memory_info(device)
    assert 0 <= memory["bytes_used"] < memory["bytes_limit"]
    met.clear_all()
    with torch_xla.step():
        kept = torch.ones(2).to(device) + 1
    xm.wait_device_ops()
    assert met.counter_value("executions") == 1 and kept.tolist() == [2, 2]


def reports(device):
    tracker, scalars = xm.RateTracker(), []
    tracker.add(8)
    assert tracker.rate() > 0 and tracker.global_rate() > 0
    assert "executions" in met.metrics_report() and test_utils.now().count(":") == 2
    assert test_utils.get_summary_writer(None) is None
    test_utils.close_summary_writer(None)
    test_utils.print_training_update(device, 2, 0.5, 3, 4, epoch=1)
    test_utils.print_test_update(device, None, 1, 2)
    test_utils.print_test_update(device, 97.5)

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
    mixed_precision(size, device)
    profiles(index, device, directory)
    runtime(index, size, device)
    reports(device)
    xm.rendezvous("end")
    xm.master_print(f"all is well on {size} ranks")


if __name__ == "__main__":
    alone = []
    if xr.world_size() == 1:
        torch_xla.launch(alone.append, debug_single_process=True)
        assert alone == [0]
    xmp.spawn(main, args=(Path(sys.argv[1]),))
