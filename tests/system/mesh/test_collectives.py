"""The backend "tarry" of `torch.distributed`: each collective's result, wherever the ranks cut their graphs."""

import datetime
import functools
import random

import jobs
import numpy
import pytest
import tarry
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


def tensor_of(rank, *shape, dtype=torch.float32):
    """Small whole numbers, so that no order of a sum rounds."""
    return torch.randint(4, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


class Cases:
    """Records collectives, and reads their results only at the end."""

    def __init__(self, device, group=None):
        self.device, self.group, self.results = device, group, []
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)

    def tensors(self, *shape, dtype=torch.float32):
        """Every rank's tensor on the CPU, and a copy of this rank's on the device."""
        every = [tensor_of(rank, *shape, dtype=dtype) for rank in range(self.size)]
        return every, self.place(every[self.rank])

    def place(self, tensor):
        return tensor.to(self.device, copy=True)

    def empty(self, *shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, device=self.device)

    def expect(self, actual, expected):
        self.results.append((actual, expected))

    def check(self):
        assert self.results
        for actual, expected in self.results:
            assert_equal(actual, expected)

    def reductions(self):
        for dtype in (torch.float32, torch.bfloat16, torch.int16, torch.int64, torch.bool):
            for op, fold in list(FOLDS.items())[: 4 if dtype.is_floating_point else None]:
                every, own = self.tensors(2, 5, dtype=dtype)
                dist.all_reduce(own, op, self.group)
                self.expect(own, functools.reduce(fold, every))
        every, own = self.tensors(3)
        dist.all_reduce(own.mul_(self.size), ReduceOp.AVG, self.group)
        self.expect(own, sum(every))
        every, own = self.tensors(3)
        dist.all_reduce(own, dist._make_nccl_premul_sum(2.0), self.group)
        self.expect(own, 2 * sum(every))
        own = self.place(torch.tensor([1.0, float("nan") if self.rank else 2.0]))
        dist.all_reduce(own, ReduceOp.MAX, self.group)
        self.expect(own, torch.tensor([1.0, float("nan")]))
        every, own = self.tensors(4)
        dist.reduce(own, group=self.group, group_dst=1)
        self.expect(own, sum(every) if self.rank == 1 else every[self.rank])

    def layouts(self):
        for shape in ((), (0, 3), (70_000,)):
            every, own = self.tensors(*shape)
            work = dist.all_reduce(own, group=self.group, async_op=True)
            assert work.wait() and work.get_future().value()[0] is own
            self.expect(own, sum(every))
        every, own = self.tensors(4, 6)
        dist.all_reduce(own.t()[1::2], group=self.group)
        every[self.rank][:, 1::2] = sum(every)[:, 1::2]
        self.expect(own, every[self.rank])

    def broadcasts(self):
        odd = torch.tensor([0.0, -0.0, float("inf"), float("nan"), 1e-40, -2.5])
        for source in (odd, odd.half(), odd.double(), odd > 0, torch.tensor([-(2**63), 2**63 - 1])):
            own = self.place(source if self.rank == 1 else torch.ones_like(source))
            dist.broadcast(own, group=self.group, group_src=1)
            self.expect(own, source)
            self.expect(own.signbit() & (own == 0), source.signbit() & (source == 0))
        nans = torch.tensor([0x7FA00001, 0x7F81FF82], dtype=torch.int32)
        for dtype in (torch.float32, torch.bfloat16):
            own = self.place((nans * (self.rank == 0)).view(dtype))
            dist.broadcast(own, group=self.group, group_src=0)
            self.expect(own.view(torch.int32), nans)
        parts, own = [tensor_of(rank, 2, 2) for rank in range(self.size)], self.empty(2, 2)
        dist.scatter(own, [*map(self.place, parts)] if self.rank == 0 else None, group=self.group, group_src=0)
        self.expect(own, parts[self.rank])

    def gathers(self):
        every, own = self.tensors(2, 3, dtype=torch.uint8)
        whole = self.empty(2 * self.size, 3, dtype=torch.uint8)
        dist.all_gather_into_tensor(whole, own, self.group)
        self.expect(whole, torch.cat(every))
        parts = [torch.empty_like(own) for _ in every] if self.rank == 1 else None
        dist.gather(own, parts, group=self.group, group_dst=1)
        self.expect(parts or every, every)
        for lengths in ([3] * self.size, range(self.size)):
            every = [tensor_of(rank, length) for rank, length in enumerate(lengths)]
            parts = [self.empty(length) for length in lengths]
            dist.all_gather(parts, self.place(every[self.rank]), self.group)
            self.expect(parts, every)

    def scatters(self):
        every, own = self.tensors(2 * self.size, 3)
        part = self.empty(2, 3)
        dist.reduce_scatter_tensor(part, own, group=self.group)
        self.expect(part, sum(every).chunk(self.size)[self.rank])
        part = self.empty(2, 3)
        dist.reduce_scatter(part, list(own.chunk(self.size)), ReduceOp.MAX, self.group)
        self.expect(part, torch.stack(every).amax(0).chunk(self.size)[self.rank])
        counts = range(self.size)
        parts = [[tensor_of(rank + 10 * count, count, dtype=torch.int32) for count in counts] for rank in counts]
        for op, combine in [(ReduceOp.SUM, torch.add), (ReduceOp.BXOR, torch.bitwise_xor)]:
            part = self.place(torch.empty(self.rank, dtype=torch.int32))
            dist.reduce_scatter(part, [*map(self.place, parts[self.rank])], op, self.group)
            self.expect(part, functools.reduce(combine, [row[self.rank] for row in parts]))
        whole = torch.empty_like(own)
        dist.all_to_all_single(whole, own, group=self.group)
        self.expect(whole, torch.cat([tensor.chunk(self.size)[self.rank] for tensor in every]))

    def recorded(self):
        for case in (self.reductions, self.layouts, self.broadcasts, self.gathers, self.scatters):
            case()

    def read_back(self):
        """The collectives that go through the host."""
        ranks = range(self.size)
        outgoing = [tensor_of(self.rank + 10 * to, (self.rank + 2 * to) % 3, 2) for to in ranks]
        incoming = [tensor_of(source + 10 * self.rank, (source + 2 * self.rank) % 3, 2) for source in ranks]
        whole = self.empty(sum(map(len, incoming)), 2)
        rows = [*map(len, incoming)], [*map(len, outgoing)]
        dist.all_to_all_single(whole, self.place(torch.cat(outgoing)), *rows, group=self.group)
        self.expect(whole, torch.cat(incoming))
        parts = [self.empty(*tensor.shape) for tensor in incoming]
        dist.all_to_all(parts, [*map(self.place, outgoing)], self.group)
        self.expect(parts, incoming)

        every, own = self.tensors(3, dtype=torch.complex64)
        dist.all_reduce(own, group=self.group)
        self.expect(own, sum(every))

        every, own = self.tensors(2, 3)
        received, before, after = self.empty(3, 2).t(), (self.rank - 1) % self.size, (self.rank + 1) % self.size
        sending = dist.isend(own, group=self.group, group_dst=after)
        dist.recv(received, group=self.group, group_src=before)
        sending.wait()
        self.expect(received, every[before])


def objects():
    rank, size = dist.get_rank(), dist.get_world_size()
    every, found = [{"rank": "r" * index} for index in range(size)], [None] * size
    dist.all_gather_object(found, every[rank])
    assert found == every
    found = every if rank == 1 else [None] * size
    dist.broadcast_object_list(found, src=1)
    assert found == every
    found = [None] * size if rank == 0 else None
    dist.gather_object(every[rank], found)
    assert found == (every if rank == 0 else None)
    found = [None]
    dist.scatter_object_list(found, every)
    assert found == [every[rank]]


def bad_calls():
    """They raise at once, and leave the order of the collectives as it was."""
    own, size = torch.ones(4, device="tarry"), dist.get_world_size()
    with pytest.raises(ValueError, match=f"must have {4 * size} elements"):
        dist.all_gather_into_tensor(own.clone(), own)
    with pytest.raises(ValueError, match="one for each rank"):
        dist.all_gather([own], own)
    with pytest.raises(ValueError, match="rank 9"):
        dist.broadcast(own, group_src=9)
    with pytest.raises(TypeError, match="integers"):
        dist.all_reduce(own, ReduceOp.BAND)
    with pytest.raises(ValueError, match="sends 4 elements to rank 0, which expects 2"):
        dist.all_to_all([own[:2]] * size, [own] * size)


def cut_anywhere(seed):
    """One sequence of collectives, between which each rank reads, syncs and computes as it likes."""
    rank, size = dist.get_rank(), dist.get_world_size()
    common, own = random.Random(seed), random.Random(seed * 100 + rank)
    model = [tensor_of(index, 6) for index in range(size)]
    x, ballast = model[rank].to("tarry"), torch.zeros(1 << 19, device="tarry")
    for _ in range(12):
        kind, root = common.choice(["sum", "broadcast", "gather", "dead"]), common.randrange(size)
        if kind == "sum":
            dist.all_reduce(x)
            model = [sum(model)] * size
        elif kind == "broadcast":
            dist.broadcast(x, root)
            model = [model[root]] * size
        elif kind == "gather":
            every = torch.empty(size, 6, device="tarry")
            dist.all_gather_into_tensor(every, x)
            x, model = every[(rank + 1) % size].clone(), [*model[1:], model[0]]
        else:
            dist.all_reduce(x * 2)
        x, model = (x + rank) % 7, [(tensor + index) % 7 for index, tensor in enumerate(model)]
        habit = own.choice(["read", "aside", "sync", "wait", "nothing", "nothing"])
        if habit == "aside":
            # So much is pending that a read which needs little of it is evaluated without a cut.
            ballast = ballast + 1
            assert (torch.ones(2, device="tarry") * 3).tolist() == [3, 3]
        if habit in ("read", "aside"):
            assert_equal(x, model[rank])
        elif habit != "nothing":
            tarry.sync(wait=habit == "wait")
    assert_equal(x, model[rank])


def wait_outside(directory):
    """The others wait for a file that rank 0 writes once it has what they have only recorded."""
    total = torch.ones((), device="tarry")
    dist.all_reduce(total)
    if dist.get_rank() == 0:
        assert total.item() == dist.get_world_size()
        (directory / "read").touch()
    jobs.wait_for(directory / "read")


def late_message(directory):
    """A wait for it may give up, and begin again."""
    message = torch.full((2,), dist.get_rank(), device="tarry")
    if dist.get_rank() == 0:
        arrival = dist.irecv(message, 1)
        with pytest.raises(RuntimeError, match="recv from rank 1 timed out"):
            arrival.wait(datetime.timedelta(milliseconds=1))
        (directory / "gave up").touch()
        assert arrival.wait() and message.tolist() == [1, 1]
    elif dist.get_rank() == 1:
        jobs.wait_for(directory / "gave up")
        dist.send(message, 0)


def large_gather():
    """Its result is of the size at which other values are kept as expressions, and computed again at each use."""
    rank, size = dist.get_rank(), dist.get_world_size()
    every = torch.empty(size, 1 << 21, dtype=torch.uint8, device="tarry")
    dist.all_gather_into_tensor(every, torch.full((1 << 21,), rank + 1, dtype=torch.uint8, device="tarry"))
    tarry.sync()
    for _ in range(rank + 1):
        assert every[:, -1].tolist() == list(range(1, size + 1))


def everything(directory):
    jobs.init_group(directory)
    rank, size = dist.get_rank(), dist.get_world_size()
    lazy = Cases("tarry")
    tarry.reset_metrics()
    lazy.gathers()
    lazy.scatters()
    lazy.check()
    counters = tarry.metrics()
    pair = dist.new_group([0, size - 1])
    for cases in [Cases("tarry"), Cases("cpu"), *([Cases("tarry", pair)] if size > 2 and rank != 1 else [])]:
        cases.recorded()
        cases.read_back()
        cases.check()
    objects()
    bad_calls()
    for seed in range(3):
        cut_anywhere(seed)
    wait_outside(directory)
    late_message(directory)
    large_gather()
    assert_equal(tarry.from_local(tensor_of(rank, 2, 3), 1), torch.cat([tensor_of(r, 2, 3) for r in range(size)], 1))
    dist.barrier()
    # Only rank 0 reads the last one, and the others must run it as they leave.
    last = torch.ones((), device="tarry")
    dist.all_reduce(last)
    assert rank or last.item() == size
    return tarry.devices(), counters


@pytest.mark.parametrize(("kind", "count"), [("cpu", 3), ("cuda", 2)])
def test_collectives(tmp_path, kind, count):
    for devices, counters in jobs.run(tmp_path, everything, tmp_path, count=count, cpus=2, gpus=int(kind == "cuda")):
        assert devices == [f"{kind}:{index}" for index in range(count)]
        assert counters["collectives"] == 9 and not counters["fallbacks"]


def draw():
    return torch.rand(()).item(), torch.rand((), device="tarry").item(), random.random(), numpy.random.rand()


def seed_all():
    torch.manual_seed(5), random.seed(5), numpy.random.seed(5)


def local_after(directory, backend, before):
    """`before` is what the script does while it is still in global mode."""
    weights = None
    if before == "seeds":
        seed_all()
    elif before == "works":
        draw()
        weights = torch.ones(3).to("tarry") * 2
    jobs.init_group(directory, backend)
    numbers = draw()
    own = torch.full((3,), dist.get_rank() + 1.0).to("tarry") * (2 if weights is None else weights)
    assert own.tolist() == [2 * dist.get_rank() + 2] * 3
    on_host = own.cpu()
    dist.all_reduce(own)
    dist.all_reduce(on_host)
    assert own.tolist() == on_host.tolist() == [6] * 3
    assert dist.get_backend() == (backend or "tarry")
    dist.destroy_process_group()
    seed_all()
    return numbers, draw()


@pytest.mark.parametrize(("backend", "before"), [("gloo", "works"), (None, "seeds"), ("cpu:gloo,tarry:tarry", "")])
def test_any_process_group_makes_tensors_and_seeds_local(tmp_path, backend, before):
    (first, seeded), (second, _) = jobs.run(tmp_path, local_after, tmp_path, backend, before)
    if before == "seeds":
        assert first == second == seeded
    else:
        assert all(a != b for a, b in zip(first, second, strict=True))


def without_a_mesh(directory, rank):
    dist.init_process_group("tarry", f"file://{directory}/store", rank=rank, world_size=2)
    total = torch.tensor(rank + 1).to("tarry")
    dist.all_reduce(total)
    return total.item(), tarry.process_count(), tarry.metrics()["collectives"]


def test_ranks_that_no_launcher_has_introduced_form_a_mesh(tmp_path):
    with jobs.Job(tmp_path, count=1) as job:
        for rank in range(2):
            job.start(0, without_a_mesh, tmp_path, rank)
        assert job.values() == [(3, 2, 1)] * 2
