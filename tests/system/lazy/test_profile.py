"""tarry.profile: what it counts, and that it changes nothing."""

import collections
import inspect
import itertools
import json

import pytest
import tarry
import torch


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


def rows_of(profile, kind):
    return [row for row in profile.rows if row.kind == kind]


def slices_by_track(path):
    events = json.loads(path.read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    tracks = collections.defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["tid"]]].append(event)
    return tracks


def test_a_fused_kernel_has_its_ops_lines_bytes_and_operations(tmp_path):
    x, y = torch.rand(301, 200).to("tarry"), torch.rand(200).to("tarry")
    tarry.sync(wait=True)
    with tarry.profile(tmp_path / "trace.json") as profile:
        for _ in range(8):
            scaled, first = x * y, here()
            total, second = scaled.tanh().sum(1), here()
            del scaled
            tarry.sync()
    (fused,) = [row for row in rows_of(profile, "kernel") if row.name == "mul + tanh + sum"]
    assert fused.source == f"{first}; {second}"
    assert fused.shapes == "f32[301]"
    assert fused.bytes == x.nbytes + y.nbytes + total.nbytes
    assert fused.operations == 3 * x.numel()
    (unfused,) = [row for row in rows_of(profile, "kernel") if row.name == "tanh"]
    assert (unfused.source, unfused.bytes, unfused.operations) == (second, 2 * x.nbytes, x.numel())
    assert fused.calls + unfused.calls == 8

    tracks = slices_by_track(tmp_path / "trace.json")
    assert len(tracks["recording"]) == 8
    assert [event["name"].split(",")[0] for event in tracks["compiling"]] == ["compile", "optimise"]
    slices = [event for event in tracks[tarry.devices()[0]] if event["name"] == fused.name]
    assert sum(event["dur"] for event in slices) == pytest.approx(1e6 * fused.seconds)
    assert slices[0]["args"]["source"] == fused.source
    assert "mul + tanh + sum" in str(profile) and "at test_profile.py:" in str(profile)


def test_library_calls_have_their_shapes():
    a, b, images, filters = (
        torch.rand(shape).to("tarry") for shape in [(96, 80), (72, 80), (4, 32, 9, 9), (48, 32, 3, 3)]
    )
    with tarry.profile() as profile:
        results = a @ b.T, torch.conv2d(images, filters, stride=2)
        tarry.sync()
    (matmul,), (convolution,) = rows_of(profile, "matmul"), rows_of(profile, "convolution")
    assert (matmul.name, matmul.shapes, matmul.operations) == ("mm", "f32[96, 80] x [80, 72]T", 2 * 96 * 80 * 72)
    assert convolution.shapes == "f32[4, 32, 9, 9] * [48, 32, 3, 3] stride 2x2"
    assert convolution.operations == 2 * results[1].numel() * 32 * 3 * 3
    assert convolution.bytes == images.nbytes + filters.nbytes + results[1].nbytes


def test_the_backward_pass_has_the_lines_of_the_forward_pass():
    x, w = (torch.rand(shape).to("tarry").requires_grad_() for shape in [(96, 80), (80, 72)])
    with tarry.profile() as profile:
        product, line = x @ w, here()
        product.tanh().sum().backward()
        tarry.sync()
    assert sorted(row.source for row in rows_of(profile, "matmul")) == [line, *[f"{line} backward"] * 2]


def test_it_cuts_no_graph_and_says_what_was_left():
    x = torch.ones(5).to("tarry")
    tarry.sync(wait=True)
    tarry.reset_metrics()
    with tarry.profile() as profile:
        y = (x + 1).exp()
    assert tarry.metrics()["executions"] == 0
    assert "2 recorded operation(s) had not been launched" in profile.table()
    large = torch.ones(1 << 20).to("tarry")
    with tarry.profile() as profile:
        large = large + 1
        assert (x * 3).tolist() == [3] * 5  # Computed aside.
    assert "had not been launched" in profile.table()
    torch.testing.assert_close(y.cpu(), torch.full((5,), 2.0).exp())


def test_errors_lose_neither_the_trace_nor_the_next_profile(tmp_path):
    with pytest.raises(FileNotFoundError), tarry.profile(tmp_path / "missing/trace.json"):
        pytest.fail("the work must not start")
    with tarry.profile(), pytest.raises(RuntimeError, match="already"), tarry.profile():
        pass
    with pytest.raises(RuntimeError, match="cannot write the trace /dev/full"), tarry.profile("/dev/full"):
        pass
    # The name needs escaping in JSON.
    program = compile("x[torch.tensor([7]).to('tarry')].cpu()", 'a "b"\\\né.py', "exec")
    with pytest.raises(IndexError), tarry.profile(tmp_path / "trace.json"):
        exec(program, {"x": torch.ones(3).to("tarry"), "torch": torch})
    assert slices_by_track(tmp_path / "trace.json")["recording"][0]["args"]["source"] == 'a "b"\\\né.py:1'


@pytest.mark.parametrize(
    ("launcher", "devices", "names"),
    [
        ([], {"cpus": 2}, ["cpu:0", "cpu:1"]),
        (["-m", "tarry", "launch", "-n", "2"], {"cpus": 1}, ["cpu:0"]),
        ([], {"gpus": 2}, ["cuda:0", "cuda:1"]),
    ],
    ids=["devices", "processes", "gpus"],
)
def test_several_devices(run_python, tmp_path, launcher, devices, names):
    trace, output = tmp_path / "trace.json", tmp_path / "result.json"
    settings = {"TARRY_OPTIMIZE": "always", "TARRY_MESH_TOKEN": "test", "TARRY_MESH_TIMEOUT": "600"}
    run_python(*launcher, "tests/system/lazy/profiled.py", trace, output, **devices, **settings)
    result, tracks = json.loads(output.read_text()), slices_by_track(trace)
    assert [name for name in tracks if ":" in name] == names
    for name in names:
        calls = collections.Counter()
        for row in result["rows"]:
            if row["device"] == name and not row["name"].startswith("wait for"):
                calls[row["kind"]] += row["calls"]
        assert calls["kernel"] == result["metrics"]["kernel_launches"]
        assert calls["matmul"] == result["metrics"]["library_calls"]
        assert calls["collective"] == result["metrics"]["collectives"] > 0
        for before, after in itertools.pairwise(tracks[name]):
            assert before["dur"] >= 0 and before["ts"] + before["dur"] <= after["ts"] + 0.01
        assert f"{name}: " in result["table"]
    assert "more rows" in result["table"]
