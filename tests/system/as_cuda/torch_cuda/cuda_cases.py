"""What programs do with torch.cuda. Run it under the stand-in, with TARRY_MEMORY_LIMIT at 64 MiB."""

import contextlib
import ctypes
import functools
import io
import os
import pickle
import runpy
import sys
import threading
import time
import warnings
from pathlib import Path

import case_runner
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.cuda import current_stream, memory_allocated
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

tarry = sys.modules["tarry"]
ON_GPU = "GPU_NUM_DEVICES" in os.environ
LIMIT = int(os.environ["TARRY_MEMORY_LIMIT"])


def net(dropout=0.0):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(8, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 2)
    )


def capture(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        result = function()
    assert not torch.cuda.is_current_stream_capturing()
    return graph, result


# --- The device. ---


def case_asking_about_the_device_does_not_start_it():
    properties = torch.cuda.get_device_properties("cuda:0")
    assert properties.total_memory == LIMIT and torch.cuda.mem_get_info() == (LIMIT, LIMIT)
    assert torch.cuda.get_device_capability() == (properties.major, properties.minor) >= (8, 0)
    assert properties.multi_processor_count == (132 if ON_GPU else len(os.sched_getaffinity(0)))
    assert torch.cuda.get_device_name(0) == properties.name and ("CPU" in properties.name) != ON_GPU
    assert properties.name in repr(properties) and torch.cuda.is_bf16_supported() and torch.cuda.is_tf32_supported()
    assert torch.cuda.memory_allocated() == 0 and torch.backends.cudnn.version()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert not torch.cuda.is_initialized()
    torch.ones(1).cuda()
    assert torch.cuda.is_initialized() and torch.cuda.get_device_properties(0).total_memory == LIMIT


def case_any_index_names_the_one_device():
    assert (torch.cuda.device_count(), torch.cuda.current_device()) == (1, 0)
    x = torch.ones(2, device="cuda:3")
    with torch.cuda.device("cuda:2"):
        assert torch.cuda.current_device() == 2
        with torch.cuda.device(x.device), torch.cuda.device_of(x):
            assert torch.cuda.current_device() == 0
        assert torch.cuda.default_generators[torch.cuda.current_device()] is torch.tarry.default_generator
    assert torch.cuda.current_device() == 0 and torch.get_device_module("cuda") is torch.cuda
    with pytest.raises(ValueError, match="Expected a cuda device"):
        torch.cuda.set_device("cpu")
    torch.accelerator.synchronize("cuda")
    assert torch.accelerator.memory_allocated(torch.device("cuda", 1)) == torch.accelerator.memory_allocated()


def case_uses_are_counted():
    translated = tarry._core.stand_in.translated
    before = translated["torch.cuda.memory_allocated"], translated["torch.cuda.memory_stats"]
    memory_allocated()
    assert (translated["torch.cuda.memory_allocated"] - 1, translated["torch.cuda.memory_stats"]) == before
    assert pickle.loads(pickle.dumps(torch.cuda.synchronize)) is torch.cuda.synchronize


def case_profiling_marks_change_nothing():
    with torch.cuda.profiler.profile(), torch.cuda.nvtx.range("sum"):
        assert torch.cuda.cudart().cudaProfilerStart() == 0
        assert torch.ones(3, device="cuda").sum().item() == 3


def case_random_state():
    def draw():
        return torch.rand(5, device="cuda").tolist()

    torch.cuda.manual_seed(3)
    first, states, second = draw(), torch.cuda.get_rng_state_all(), draw()
    torch.cuda.random.set_rng_state_all(states * 4)
    with torch.random.fork_rng():
        assert draw() == second != first
    assert draw() == second and torch.cuda.initial_seed() == 3
    torch.cuda.default_generators[0].manual_seed(3)
    assert draw() == first


# --- Memory. ---


def case_memory_statistics_count_what_has_not_been_read():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    x = torch.randn(512, 512, device="cuda").cumsum(1)
    share = x.nbytes // len(tarry.devices())
    assert torch.cuda.memory_reserved() >= torch.cuda.memory.memory_allocated("cuda:0") >= before + share
    assert torch.cuda.mem_get_info() == (LIMIT - torch.cuda.memory_stats()["allocated_bytes.all.current"], LIMIT)
    assert "Allocated memory" in torch.cuda.memory_summary()
    del x
    assert torch.cuda.memory_allocated() < before + share <= torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() < before + share


def case_a_fraction_limits_memory():
    def use_a_quarter():
        return torch.ones(LIMIT // 16).cuda().cpu()

    torch.cuda.set_per_process_memory_fraction(0.05)
    try:
        assert torch.cuda.get_per_process_memory_fraction() == 0.05
        with pytest.raises(torch.cuda.OutOfMemoryError, match=r"^CUDA out of memory\."):
            (use_a_quarter().cuda() + 1).cpu()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert use_a_quarter().all()
    with pytest.raises(ValueError, match="Invalid fraction"):
        torch.cuda.set_per_process_memory_fraction(1.5)


# --- Streams and events. ---


def case_each_thread_has_a_current_stream():
    side, seen = torch.cuda.Stream(torch.device("cuda"), priority=-1), []
    with torch.cuda.stream(side):
        assert current_stream() == side != torch.cuda.default_stream()
        thread = threading.Thread(target=lambda: seen.append(current_stream()))
        thread.start()
        thread.join()
        x = torch.ones(2, device="cuda") * 2
    with torch.cuda.StreamContext(side), torch.cuda.stream(None):
        assert current_stream() == side
    current_stream().wait_stream(side)
    x.record_stream(side)
    assert seen == [current_stream()] == [torch.cuda.default_stream()] and x.tolist() == [2, 2]
    torch.Stream("cuda").wait_event(side.record_event(torch.Event(device="cuda")))
    with pytest.raises(NotImplementedError, match="another library's stream"):
        torch.cuda.ExternalStream(1234)


def case_an_event_is_timed_when_the_device_reaches_it():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    x = torch.randn(32, 32).cuda()
    before = time.perf_counter()
    start.record()
    y = x @ x
    end.record()
    torch.cuda.current_stream().synchronize()
    wall = time.perf_counter() - before
    time.sleep(0.05)
    assert end.query() and 0 < start.elapsed_time(end) <= 1000 * wall
    assert_close(y.cpu(), x.cpu() @ x.cpu())


def case_timed_work_is_computed_though_its_results_are_dropped():
    x = torch.randn(32, 32).cuda()
    ways_to_time = torch.cuda.synchronize, torch.accelerator.synchronize, torch.cuda.Event(enable_timing=True).record
    for mark in ways_to_time:
        mark()
        tarry.reset_metrics()
        kept = [x @ x for _ in range(5)]
        mark()
        flops_if_kept = tarry.metrics()["dot_flops"]
        for _ in kept:
            x @ x
        mark()
        assert tarry.metrics()["dot_flops"] == 2 * flops_if_kept > 0
        x @ x
        tarry.sync()  # This one times nothing.
        assert tarry.metrics()["dot_flops"] == 2 * flops_if_kept


def case_flops_are_counted_as_on_cuda():
    x, layer = torch.ones(1, 2, 16, 8, device="cuda", requires_grad=True), nn.Linear(8, 8).cuda()
    keys = torch.ones(1, 2, 24, 8, device="cuda")
    with FlopCounterMode(display=False) as counter:
        F.scaled_dot_product_attention(layer(x), keys, keys).sum().backward()
    assert counter.get_total_flops() == 3 * (2 * 32 * 8 * 8) + 7 * (2 * 32 * 24 * 8)


# --- Graphs. ---


def case_a_capture_runs_nothing_and_a_replay_runs_all():
    x, total = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
    graph, y = capture(lambda: total[1:].add_(x[1:] * 2).sum())
    assert total.tolist() == [0] * 4
    for value, expected in ((1, 6), (2, 18), (0, 18)):
        x.fill_(value)
        graph.replay()
        assert y.item() == expected
    graph.reset()
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()


def case_a_replay_stores_no_temporary():
    x = torch.randn(256, 256).cuda()
    graph, y = capture(lambda: ((x + 1) * 2).relu().sum())
    for _ in range(2):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        graph.replay()
        assert_close(y.cpu(), ((x.cpu() + 1) * 2).relu().sum())
    assert torch.cuda.memory_allocated() - before < x.nbytes / 8


def case_a_captured_training_step_equals_the_plain_one():
    batches = torch.randn(5, 6, 8)

    def train(is_graphed):
        model, x = net(dropout=0.3).cuda(), batches[0].cuda()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, capturable=True)

        def step():
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        step()
        graph, loss = capture(step) if is_graphed else (None, None)
        losses = []
        for batch in batches[1:]:
            x.copy_(batch)
            if graph:
                graph.replay()
            losses.append((loss if graph else step()).item())
        return losses, model.state_dict()

    assert_close(train(True), train(False))


def case_graphed_callables_train():
    plain, graphed, x = net().cuda().eval(), net().cuda().eval(), torch.randn(6, 8).cuda()
    graphed = torch.cuda.make_graphed_callables(graphed, (torch.zeros_like(x),), num_warmup_iters=1)
    for model in (plain, graphed):
        for scale in (1, 2):
            model.zero_grad()
            model(x * scale).square().sum().backward()
    assert_close([p.grad for p in graphed.parameters()], [p.grad for p in plain.parameters()])


def case_a_graph_copies_pinned_memory_anew():
    source, result = torch.zeros(3).pin_memory(), torch.zeros(3).pin_memory()
    graph, _ = capture(lambda: result.copy_(source.cuda(non_blocking=True) + 1, non_blocking=True))
    assert result.tolist() == [0] * 3
    source.fill_(4)
    graph.replay()
    torch.cuda.synchronize()
    assert result.tolist() == [5] * 3


def case_a_graph_replays_a_custom_op():
    @torch.library.custom_op("cases::count", mutates_args=["counter"], device_types="cpu")
    def count(counter: torch.Tensor) -> torch.Tensor:
        return counter.add_(1) * 10

    counter = torch.zeros(2, device="cuda")
    with pytest.warns(UserWarning, match="cases::count"):
        graph, y = capture(lambda: count(counter) + 1)
    for _ in range(3):
        graph.replay()
    assert (counter.tolist(), y.tolist()) == ([3, 3], [31, 31])
    tarry.reset_metrics()


def case_a_replay_follows_a_storage_whose_memory_was_replaced():
    if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):  # Only newer releases of PyTorch can do that.
        return
    x, other = torch.ones(3, device="cuda"), torch.full((3,), 5.0, device="cuda")
    graph, y = capture(lambda: x * 2)
    x.untyped_storage()._swap_data_ptr_(other.untyped_storage())
    del other
    graph.replay()
    assert y.tolist() == [10] * 3


def case_an_abandoned_capture_ends():
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    graph.reset()
    assert not torch.cuda.is_current_stream_capturing() and torch.ones(2, device="cuda").sum().item() == 2


def case_what_cannot_be_replayed_is_refused():
    x = torch.ones(3, device="cuda", requires_grad=True)
    for action in (x.sum().item, x.cpu, x.nonzero, x.data_ptr, lambda: capture(x.sum)):
        with pytest.raises(RuntimeError, match="not permitted when stream is capturing"):
            capture(action)
    x.sum().backward()
    with pytest.raises(RuntimeError, match="capturable is False"):
        capture(torch.optim.Adam([x]).step)
    assert x.tolist() == [1] * 3


# --- Modules and training. ---


def case_data_parallel_gives_the_one_device_result():
    x = torch.randn(10, 8)
    expected = net()(x)
    for model in (net(), net().cuda(1)):
        assert_close(nn.DataParallel(model, device_ids=[0, 1, 2, 3], output_device=2)(x).cpu(), expected)
    assert_close(nn.parallel.data_parallel(net().cuda(), x.cuda(), range(4)).cpu(), expected)


def case_the_parts_of_data_parallel():
    plain, model, x = net().eval(), net().cuda().eval(), torch.randn(10, 8)
    plain(x).square().sum().backward()
    outputs = nn.parallel.parallel_apply(nn.parallel.replicate(model, [0, 1, 2]), nn.parallel.scatter(x, [0, 1, 2]))
    assert [len(output) for output in outputs] == [4, 4, 2]
    nn.parallel.gather(outputs, 0).square().sum().backward()
    assert_close([p.grad.cpu() for p in model.parameters()], [p.grad for p in plain.parameters()])
    from torch.cuda import comm

    assert comm.reduce_add(comm.broadcast(torch.ones(2), [0, 1, 2])).tolist() == [3, 3]


def case_scalers_skip_a_step_that_overflows():
    for make in (torch.amp.GradScaler, torch.cuda.amp.GradScaler):
        model, scaler = nn.Linear(4, 4).cuda(), make(init_scale=2.0**20)
        optimizer, before = torch.optim.SGD(model.parameters(), 0.1), model.weight.detach().clone()
        with torch.cuda.amp.autocast():
            y = model(torch.ones(2, 4, device="cuda"))
        scaler.scale(y.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert y.dtype == torch.half and scaler.get_scale() == 2.0**19 and model.weight.equal(before)
        scaler.update(torch.tensor(8.0, device="cuda"))
        assert scaler.get_scale() == 8


def case_layers_with_cudnn_and_fast_paths():
    torch.manual_seed(0)
    x, lstm = torch.randn(2, 3, 8), nn.LSTM(8, 4, batch_first=True)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        expected = lstm(x)[0], encoder(x)
        lstm.cuda().flatten_parameters()
        assert_close((lstm(x.cuda())[0].cpu(), encoder.cuda()(x.cuda()).cpu()), expected)


def case_every_attention_backend_may_be_asked_for():
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.attention.bias import causal_lower_right

    q, k = torch.randn(1, 2, 4, 8), torch.randn(1, 2, 6, 8)
    backends = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION
    old_style = torch.backends.cuda.sdp_kernel(enable_flash=True, enable_math=False, enable_mem_efficient=False)
    expected = F.scaled_dot_product_attention(q, k, k)
    for context in (*map(sdpa_kernel, backends), old_style):
        with context:
            assert_close(F.scaled_dot_product_attention(q.cuda(), k.cuda(), k.cuda()).cpu(), expected)
    actual = F.scaled_dot_product_attention(q.cuda(), k.cuda(), k.cuda(), causal_lower_right(4, 6))
    assert_close(actual.cpu(), F.scaled_dot_product_attention(q, k, k, torch.ones(4, 6, dtype=torch.bool).tril(2)))


def case_compile_takes_any_mode():
    def function(x):
        if torch.cuda.get_device_properties(0).major >= 8 and not torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()
        done = torch.cuda.Event()
        with torch.cuda.stream(torch.cuda.Stream()):
            y = x.sin() + torch.ones(3, device="cuda")
            done.record()
        done.wait()
        return y

    x = torch.randn(3)
    for options in ({"mode": "reduce-overhead"}, {"mode": "max-autotune"}, {"backend": "cudagraphs"}):
        torch.compiler.reset()
        torch.compiler.cudagraph_mark_step_begin()
        assert_close(torch.compile(function, **options)(x.cuda()).cpu(), x.sin() + 1)


# --- Other libraries' kernels. ---


def case_libraries_that_cannot_run_are_hidden():
    from torch.utils._triton import has_triton

    assert not has_triton()
    for name in ("apex", "flash_attn"):
        with pytest.raises(ImportError):
            __import__(name)


def case_a_triton_kernel_is_interpreted():
    global tl
    import triton
    import triton.language as tl

    @triton.autotune([triton.Config({"BLOCK": 4}), triton.Config({"BLOCK": 8})], key=["count"])
    @triton.jit
    def double(source, target, count, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(target + at, 2 * tl.load(source + at, mask=at < count), mask=at < count)

    x, y = torch.arange(10.0, device="cuda"), torch.empty(10, device="cuda")
    double[lambda meta: (triton.cdiv(10, meta["BLOCK"]),)](x, y, 10)
    assert y.tolist() == [2 * i for i in range(10)]


def case_an_extension_gets_real_addresses():
    def extension(x, *, out):
        ctypes.memmove(torch._C._data_address(out), torch._C._data_address(x), x.nbytes)
        return out, torch.ones(1)

    if not ON_GPU:
        x, y = torch.arange(3.0, device="cuda") + 1, torch.zeros(3, device="cuda")
        same, new = tarry._as_cuda.kernel_libraries._with_lent_tensors(extension)(x, out=y)
        assert same is y and y.tolist() == [1, 2, 3] and new.is_cuda


def run_program(path):
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(str(path), run_name="__main__")
    assert tarry.metrics()["dot_flops"]


def without_fallbacks(case):
    tarry.reset_metrics()
    case()
    assert not tarry.metrics()["fallbacks"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    cases = {
        name.removeprefix("case_"): case
        for name, case in globals().items()
        if name.startswith("case_") and callable(case)
    }
    for program in sorted(Path(__file__).with_name("programs").glob("*.py")):
        cases[program.stem] = functools.partial(run_program, program)
    sys.exit(case_runner.run(cases, sys.argv[1:], without_fallbacks))
