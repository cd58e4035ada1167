"""torch.tarry and torch.accelerator serve a program that was written for torch.cuda."""

import gc
import pickle
import time

import pytest
import tarry
import torch

pytestmark = pytest.mark.usefixtures("no_fallbacks")


def test_tarry_is_the_accelerator():
    assert torch.accelerator.current_accelerator(check_available=True).type == "tarry"
    assert torch.get_device_module() is torch.tarry
    assert (torch.accelerator.device_count(), torch.accelerator.current_device_index()) == (1, 0)
    with torch.accelerator.device_index(0), torch.tarry.device(0):
        assert torch.ones(2).to(0).device == torch.ones(2).tarry().device == tarry.device()
    assert tarry.devices()[0] in torch.tarry.get_device_name()


def test_the_old_tensor_types():
    kind = torch.tarry.HalfTensor
    made = kind(2).fill_(3), kind([3, 3]), kind(torch.full([2], 3).numpy()), torch.full([2], 3).type(kind)
    assert all(isinstance(x, kind) and x.is_tarry and x.dtype == torch.half and x.tolist() == [3, 3] for x in made)
    assert not isinstance(made[0].cpu(), kind) and not isinstance(made[0].float(), kind)


@pytest.mark.parametrize("enter", [torch.tarry.stream, lambda stream: stream], ids=["function", "stream"])
def test_a_prefetcher_uses_streams_and_events(enter):
    side, main, ready = torch.tarry.Stream(), torch.tarry.current_stream(), torch.tarry.Event()
    side.wait_stream(main)
    with enter(side):
        x = torch.arange(4.0).pin_memory().to("tarry", non_blocking=True) * 2
        ready.record()
    main.wait_event(ready)
    x.record_stream(torch.accelerator.current_stream())
    host = (x + 1).to("cpu", non_blocking=True)
    main.record_event().synchronize()
    assert ready.query() and side.query()
    assert host.tolist() == [1, 3, 5, 7]


@pytest.mark.parametrize("kind", [torch.tarry.Event, torch.Event])
def test_timed_events_enclose_the_work_between_them(kind):
    start, end = kind(enable_timing=True), kind(enable_timing=True)
    before = time.perf_counter()
    start.record()
    tarry.reset_metrics()
    x = torch.ones(4, device="tarry") * 2
    time.sleep(0.01)
    assert torch.tarry.current_stream().record_event(end) is end and isinstance(end, torch.tarry.Event)
    assert tarry.metrics()["executions"] == 1
    assert 10 <= start.elapsed_time(end) <= 1000 * (time.perf_counter() - before)
    assert x.tolist() == [2] * 4
    with pytest.raises((RuntimeError, ValueError), match="timing"):
        start.elapsed_time(torch.tarry.current_stream().record_event())


def test_elapsed_time_waits_for_its_events():
    x = torch.ones(256, 256, device="tarry")
    for _ in range(20):
        start, end = torch.tarry.Event(enable_timing=True), torch.tarry.Event(enable_timing=True)
        start.record()
        product = x @ x
        end.record()
        assert start.elapsed_time(end) > 0
    assert product[0, 0].item() == 256


def test_a_wait_covers_timed_events_and_they_keep_their_order():
    x = torch.ones(8, 8, device="tarry")
    for _ in range(200):
        events = [torch.tarry.Event(enable_timing=True) for _ in range(3)]
        before = time.perf_counter()
        events[0].record()
        x = x.tanh()
        events[1].record()
        events[2].record()
        torch.tarry.synchronize()
        wall = 1000 * (time.perf_counter() - before)
        assert 0 <= events[0].elapsed_time(events[1]) <= events[0].elapsed_time(events[2]) <= wall


def poll(stream_or_event):
    while not stream_or_event.query():
        time.sleep(0.001)


WAITS = {
    "accelerator": torch.accelerator.synchronize,
    "module": torch.tarry.synchronize,
    "stream": lambda: torch.accelerator.current_stream().synchronize(),
    "event": lambda: torch.tarry.current_stream().record_event().synchronize(),
    "stream query": lambda: poll(torch.tarry.current_stream()),
    "event query": lambda: poll(torch.tarry.current_stream().record_event()),
}


@pytest.mark.parametrize("name", WAITS)
def test_each_way_to_wait_runs_the_pending_work(name):
    torch.tarry.synchronize()
    tarry.reset_metrics()
    x = torch.ones(4, device="tarry") * 2
    WAITS[name]()
    assert tarry.metrics()["executions"] == 1
    assert x.tolist() == [2] * 4


def test_an_upload_counts_as_allocated_before_its_first_use():
    gc.collect()
    before = torch.tarry.memory_allocated()
    x = torch.ones(2**18).to("tarry")
    assert torch.tarry.memory_allocated() - before == x.nbytes // len(tarry.devices())
    assert torch.tarry.max_memory_allocated() >= torch.tarry.memory_allocated()


def test_memory_statistics_follow_a_tensor():
    gc.collect()
    torch.tarry.synchronize()
    torch.tarry.empty_cache()
    before = torch.tarry.memory_allocated()
    x = tarry.replicate(torch.rand(2**10, 2**8, device="tarry").cumsum(1))
    torch.tarry.synchronize()
    assert torch.tarry.memory_allocated() - before >= x.nbytes
    free, total = torch.tarry.mem_get_info()
    assert (
        total - free == torch.accelerator.memory_allocated()
        and total == torch.tarry.get_device_properties(0).total_memory
    )
    del x
    assert torch.tarry.memory_allocated() < before + 2**20 <= torch.tarry.max_memory_allocated()
    torch.tarry.reset_peak_memory_stats()
    assert torch.tarry.max_memory_allocated() < before + 2**20
    assert tarry.metrics()["executions"] > 0


def draw(generator=None):
    return torch.rand(9, device="tarry", generator=generator).tolist()


def test_the_default_generator_replays_from_a_seed_or_a_state():
    torch.manual_seed(5)
    first, states, second = draw(), torch.tarry.get_rng_state_all(), draw()
    assert first != second and torch.tarry.initial_seed() == 5
    torch.tarry.set_rng_state_all(states)
    with torch.random.fork_rng(device_type="tarry"):
        assert draw() == second
    assert draw() == second
    torch.tarry.manual_seed_all(5)
    assert draw() == first


def test_a_generator_is_its_own_stream_of_numbers():
    torch.manual_seed(5)
    generator = torch.Generator("tarry").manual_seed(5)
    assert draw(generator) == draw()
    twins = generator.clone_state(), pickle.loads(pickle.dumps(generator))
    assert draw(twins[0]) == draw(twins[1]) == draw(generator) != draw(generator)
    with pytest.raises(RuntimeError, match="Expected a 'tarry' device type for generator but found 'cpu'"):
        draw(torch.Generator())
    with pytest.raises(RuntimeError, match="wrong size"):
        generator.set_state(torch.get_rng_state())
