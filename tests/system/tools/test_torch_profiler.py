"""torch.profiler shows tarry's kernels, and gives their time to the ops and ranges that recorded them."""

import gzip
import json

import pytest
import tarry
import torch
from torch import nn
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile, record_function, schedule, tensorboard_trace_handler

pytestmark = pytest.mark.filterwarnings("ignore:.*Profiler clears events")

CPU, TARRY = ProfilerActivity.CPU, ProfilerActivity.PrivateUse1


@pytest.fixture
def x():
    return torch.rand(96, 96).to("tarry")


def kernels(events):
    return [event for event in events if event.device_type != DeviceType.CPU]


def products(events):
    return [event for event in kernels(events) if event.name.startswith("matmul: ")]


def averages(profiler):
    return {average.key: average for average in profiler.key_averages()}


@pytest.mark.parametrize("activities", [None, [CPU, TARRY]], ids=["default", "named"])
def test_pending_work_is_timed_and_belongs_to_its_range(x, activities):
    earlier = x.cos()
    with profile(activities=activities) as profiler:
        with record_function("product"):
            y = x @ x
        with record_function("activation"):
            y = y.tanh()
        with record_function("idle"):
            pass
    product, tanh = kernels(profiler.events())
    assert (product.name, tanh.name) == ("matmul: mm f32[96, 96] x [96, 96]", "kernel: tanh")
    by_name = averages(profiler)
    for kernel, op, user_range in [(product, "aten::mm", "product"), (tanh, "aten::tanh", "activation")]:
        assert by_name[op].self_device_time_total == by_name[user_range].device_time_total == kernel.device_time > 0
    assert by_name["idle"].device_time_total == 0
    for key in ("cuda_time_total", "self_cuda_time_total", "device_time_total", "self_tarry_time_total"):
        table = profiler.key_averages().table(sort_by=key)
        assert product.name in table and "Self TARRY time total" in table
    torch.testing.assert_close(earlier.cpu(), x.cpu().cos())


def test_a_result_that_nobody_keeps_is_still_computed(x):
    net = nn.Sequential(nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 96)).to("tarry")
    with profile() as profiler, torch.no_grad():
        for _ in range(3):
            net(x)
    assert len(products(profiler.events())) == 6
    tarry.reset_metrics()
    net(x)
    tarry.sync()
    assert tarry.metrics()["library_calls"] == 0


def test_a_schedule_profiles_the_graphs_of_its_own_steps(x, tmp_path):
    net = nn.Sequential(nn.Linear(96, 96, bias=False), nn.Tanh()).to("tarry")
    optimizer, cycles = torch.optim.SGD(net.parameters(), lr=0.1), []
    save = tensorboard_trace_handler(str(tmp_path), use_gzip=True)

    def on_ready(profiler):
        cycles.append(profiler.key_averages())
        save(profiler)

    losses = torch.zeros((), device="tarry")
    with profile(schedule=schedule(wait=4, warmup=1, active=2, repeat=2), on_trace_ready=on_ready) as profiler:
        for _ in range(15):
            optimizer.zero_grad()
            with record_function('the "forward" pass'):
                y = net(x)
                y.detach().argmax()  # A little dead work changes no graph.
                loss = y.square().mean()
            loss.backward()
            optimizer.step()
            losses += loss.detach()  # Each step leaves this to the next one's graph.
            profiler.step()
    assert len(cycles) == len(list(tmp_path.iterdir())) == 2
    for cycle in cycles:
        by_name = {average.key: average for average in cycle}
        assert not any(kernel.key == "kernel: tanh_backward" for kernel in kernels(cycle)), "a step ran unfused"
        assert sum(by_name[key].count for key in by_name if key.startswith("matmul: ")) == 4
        assert any(" + " in kernel.key for kernel in kernels(cycle))
        total = sum(kernel.device_time_total for kernel in kernels(cycle))
        assert by_name["ProfilerStep*"].device_time_total == pytest.approx(total)
        assert 0 < by_name['the "forward" pass'].device_time_total < total

    events = json.loads(gzip.decompress(min(tmp_path.iterdir()).read_bytes()))["traceEvents"]
    ops = {event["args"]["External id"]: event for event in events if event.get("cat") == "cpu_op"}
    launches = {event["args"]["correlation"]: event for event in events if event.get("cat") == "cuda_runtime"}
    on_device = [event for event in events if event.get("cat") == "kernel"]
    assert len(on_device) == sum(kernel.count for kernel in kernels(cycles[0]))
    for kernel in on_device:
        op, launch = ops[kernel["args"]["External id"]], launches[kernel["args"]["correlation"]]
        assert (op["pid"], op["tid"]) == (launch["pid"], launch["tid"])
        assert op["ts"] <= launch["ts"] + 0.01 and launch["ts"] <= min(op["ts"] + op["dur"], kernel["ts"])
        assert __file__ in kernel["args"]["source"]
    spans = {event["name"] for event in events if event.get("cat") == "gpu_user_annotation"}
    assert {"ProfilerStep#5", "ProfilerStep#6"} < spans
    assert not any("record#" in event["name"] for event in events)


def test_cycles_accumulate(x):
    with profile(schedule=schedule(wait=0, warmup=1, active=1), acc_events=True) as profiler:
        for _ in range(6):
            x = x @ x
            profiler.step()
    assert len(products(profiler.events())) == 3


def test_the_tracing_of_rules_is_one_event(capfd):
    x = torch.rand(3, 7, 11, 5).to("tarry")
    with profile(with_stack=True, record_shapes=True, with_flops=True) as profiler:
        y = nn.functional.group_norm(x, 7)
    events = profiler.events()
    traces = [event for event in events if event.name == "tarry::trace"]
    assert traces and not any(trace.cpu_children for trace in traces)
    assert not any(part in event.name for event in events for part in ("tarry/lowering", "tarry/rules", "structs.py"))
    assert "kernel: native_group_norm" in profiler.key_averages(group_by_input_shape=True, group_by_stack_n=3).table()
    assert "Exception" not in capfd.readouterr().err and y.shape == x.shape


def test_memory_is_that_of_the_programs_tensors(x):
    with profile(profile_memory=True) as profiler:
        with record_function("kept"):
            y = x.exp()
        with record_function("freed"):
            x.sin()
    by_name = averages(profiler)
    assert by_name["aten::sin"].device_memory_usage == by_name["kept"].device_memory_usage == y.nbytes
    assert by_name["freed"].device_memory_usage == 0


def test_the_older_profiler(x, capfd):
    with torch.autograd.profiler.profile(use_device="tarry") as profiler:
        (x @ x).sum().item()
    assert averages(profiler)["aten::mm"].device_time_total == products(profiler.function_events)[0].device_time > 0
    assert "Exception" not in capfd.readouterr().err


def test_either_side_alone(x):
    with profile(activities=[CPU]) as profiler:
        (x @ x).cpu()
    assert "aten::mm" in averages(profiler) and not kernels(profiler.events())
    with profile(activities=[TARRY]) as profiler:
        (x @ x).cpu()
    assert list(profiler.events()) == products(profiler.events()) != []


def test_collection_can_be_toggled(x):
    with profile() as profiler:
        x = x.sin()
        profiler.toggle_collection_dynamic(False, [TARRY])
        x = x.cos()
        profiler.toggle_collection_dynamic(True, [TARRY])
        x = x.exp()
    assert [kernel.name for kernel in kernels(profiler.events())] == ["kernel: sin", "kernel: exp"]


def test_it_may_overlap_tarrys_own_profile(x):
    with tarry.profile() as own:
        (x @ x).cpu()
        with profile() as profiler:
            (x @ x).cpu()
        (x @ x).cpu()
    assert len(products(profiler.events())) == 1
    assert sum(row.calls for row in own.rows if row.kind == "matmul") == 3


def test_an_error_in_pending_work_is_raised_and_stops_the_profiler(x, tmp_path):
    with pytest.raises(IndexError), profile():
        y = x[torch.tensor([100]).to("tarry")]
    with profile() as profiler:
        y = x @ x
    with pytest.raises(FileNotFoundError):
        profiler.export_chrome_trace(str(tmp_path / "missing/trace.json"))
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    assert "matmul: mm" in (tmp_path / "trace.json").read_text() and y.shape == x.shape


def test_an_unedited_script_on_two_gpus(run_python, tmp_path):
    program = """
import sys, torch
from torch.profiler import ProfilerActivity, profile, record_function
x = torch.rand(64, 64, device="cuda")
for activities in (None, [ProfilerActivity.CPU, ProfilerActivity.CUDA]):
    with profile(activities=activities) as profiler, record_function("all"):
        (x @ x).relu()
    assert profiler.profiler.kineto_activities == {ProfilerActivity.CPU}  # So CUPTI is not started.
    kernels = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert {event.device_index for event in kernels if event.name.startswith("matmul: mm")} == {0, 1}
    (whole,) = [event for event in profiler.events() if event.name == "all"]
    assert whole.device_time_total > 0
print(profiler.key_averages().table(sort_by="cuda_time_total"))
profiler.export_chrome_trace(sys.argv[1])
"""
    trace, report = tmp_path / "trace.json", tmp_path / "report.txt"
    assert "Self CUDA time total" in run_python("-c", program, trace, gpus=2, TARRY_EXPLAIN=str(report))
    events = json.loads(trace.read_text())["traceEvents"]
    assert {event["pid"] for event in events if event.get("cat") == "kernel"} == {0, 1}
    assert 'Translated from CUDA:\n  the device "cuda": ' in report.read_text()


@pytest.mark.slow
def test_one_process_of_a_mesh_may_profile_alone(run_python, tmp_path):
    program = """
import contextlib, tarry, torch
torch.manual_seed(0)
net = torch.nn.Linear(64, 64).to("tarry")
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
x = torch.rand(128, 64).to("tarry")
with torch.profiler.profile() if tarry.process_index() == 0 else contextlib.nullcontext() as profiler:
    for _ in range(3):
        net(x).square().mean().backward()
        optimizer.step()
    pending = net(x)
print("sum", pending.sum().item())
if profiler:
    print(profiler.key_averages().table(sort_by="cuda_time_total"))
"""
    (script := tmp_path / "train.py").write_text(program)
    settings = {"TARRY_MESH_TOKEN": "test", "TARRY_MESH_TIMEOUT": "600", "TARRY_EXPLAIN": str(tmp_path / "report.html")}
    output = run_python("-m", "tarry", "launch", "-n", "2", script, **settings)
    first, second = (line.partition("sum ")[2] for line in output.splitlines() if "] sum " in line)
    assert first == second and "collective: " in output and "matmul: " in output
    assert all("<pre>Recorded work" in (tmp_path / name).read_text() for name in ("report.html", "report.1.html"))


def test_calls_of_the_cuda_api_are_left_out(x):
    """A range poses as such a call, which Kineto reports only on a GPU."""
    with profile() as profiler, record_function("cudaLaunchKernelExC"):
        x @ x
    (product,) = products(profiler.events())
    assert "cudaLaunchKernelExC" not in averages(profiler)
    assert averages(profiler)["aten::mm"].self_device_time_total == product.device_time
