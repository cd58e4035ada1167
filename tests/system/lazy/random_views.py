"""Random sequences of views, writes in place and read-backs, run on the CPU and on tarry side by side.

    python random_views.py FIRST_SEED END_SEED

A step is a line of Python, so a failure prints a program that shows it. Results must agree bit for bit.
"""

import math
import random
import sys

import tarry
import torch

DTYPES = [torch.float32, torch.float32, torch.int64, torch.int32, torch.uint8, torch.float16, torch.float64, torch.bool]
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
MOST_ELEMENTS = 500


def bits(tensor):
    return tensor.view(INTEGERS[tensor.itemsize])


def storage_bytes(tensor):
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def addresses(tensor):
    """Where each element of a CPU tensor starts."""
    count = tensor.untyped_storage().nbytes() // tensor.itemsize
    positions = torch.arange(count).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return (tensor.untyped_storage().data_ptr() + positions * tensor.itemsize).flatten().tolist()


def overlaps_itself(tensor):
    return len(set(addresses(tensor))) < tensor.numel()


def overlap(a, b):
    first, second = ({start + i for start in addresses(t) for i in range(t.itemsize)} for t in (a, b))
    return not first.isdisjoint(second)


def is_ordinary(tensor):
    """Whether arithmetic on it has one right answer in bits, as it has not on a NaN or on a bool that is 2."""
    if tensor.dtype == torch.bool:
        return bool((bits(tensor) <= 1).all())
    return not tensor.is_floating_point() or bool((tensor.abs() < 200).all())


class Sequence:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.cpu = {"torch": torch, "device": "cpu", "sync": lambda: None}
        self.lazy = {"torch": torch, "device": "tarry", "sync": tarry.sync}
        self.names = []

    def run(self, steps):
        kinds = {self.create: 1, self.view: 7, self.write: 7, self.derive: 2, self.read: 2, self.forget: 1, self.cut: 1}
        try:
            for _ in range(steps):
                (self.random.choices(list(kinds), list(kinds.values()))[0] if self.names else self.create)()
            for name in self.names:
                self.compare(name)
                assert torch.equal(storage_bytes(self.lazy[name]).cpu(), storage_bytes(self.cpu[name])), name
        except Exception as error:
            raise AssertionError("\n".join([*self.lines, f"{type(error).__name__}: {error}"])) from error

    def execute(self, line):
        """Leaves out a line that the CPU refuses."""
        try:
            exec(line, self.cpu)
        except (RuntimeError, IndexError, ValueError, TypeError):
            return False
        self.lines.append(line)
        exec(line, self.lazy)
        return True

    def define(self, expression):
        name = f"t{len(self.lines)}"
        if self.execute(f"{name} = {expression}") and self.cpu[name].numel() <= MOST_ELEMENTS:
            self.names.append(name)

    def compare(self, name):
        expected, actual = self.cpu[name], self.lazy[name]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        if expected.dtype != torch.bool or is_ordinary(expected):
            assert torch.equal(bits(actual.cpu()), bits(expected)), f"{name} is {actual}, not {expected}"

    def pick(self):
        name = self.random.choice(self.names[-6:] if self.random.random() < 0.6 else self.names)
        return name, self.cpu[name]

    def dim(self, tensor):
        return self.random.randrange(max(tensor.dim(), 1))

    def size(self, tensor, dim):
        return tensor.shape[dim] if tensor.dim() else 1

    def fresh(self, shape, dtype):
        """Small numbers, which are uploaded or else computed on the device."""
        source = f"torch.arange({math.prod(shape)}{self.random.choice(['', ', device=device'])})"
        return f"({source} * {self.random.randint(1, 6)} % 7).view({tuple(shape)}).to(device, {dtype})"

    def operand(self, target):
        """Something of the target's shape. It may share the storage, as far as PyTorch defines the outcome."""
        names = [
            name
            for name in self.names
            if self.cpu[name].dtype == target.dtype and self.cpu[name].numel() >= target.numel()
            if is_ordinary(self.cpu[name])
        ]
        if not names or self.random.random() < 0.3:
            return self.fresh(target.shape, target.dtype)
        name = self.random.choice(names)
        if self.cpu[name].shape != target.shape:
            start = self.random.randint(0, self.cpu[name].numel() - target.numel())
            name = f"{name}.flatten()[{start}:{start + target.numel()}].view({tuple(target.shape)})"
        source = eval(name, self.cpu)
        return name if source is target or not overlap(source, target) else f"{name}.clone()"

    def create(self):
        shape = [self.random.choice([1, 2, 3, 4, 4, 6]) for _ in range(self.random.randint(1, 3))]
        self.define(self.fresh(shape, self.random.choice(DTYPES)))

    def strided(self, tensor):
        count = tensor.untyped_storage().nbytes() // tensor.itemsize
        sizes = [self.random.randint(1, 4) for _ in range(self.random.randint(0, 3))]
        strides = [self.random.choice([0, 1, 1, 2, 3, 4, 6]) for _ in sizes]
        reach = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        return f".as_strided({sizes}, {strides}, {self.random.randint(0, max(count - reach - 1, 0))})"

    def view(self):
        name, x = self.pick()
        between, dim = self.random.randint, self.dim(x)
        size = self.size(x, dim)
        start = between(0, max(size - 1, 0))
        divisor = self.random.choice([d for d in range(1, x.numel() + 2) if x.numel() % d == 0])
        views = [
            f"[{':, ' * dim}{start}:{between(start, size + 2)}:{between(1, 3)}]",
            f".narrow({dim}, {start}, {between(1, max(size - start, 1))})",
            f".select({dim}, {start})",
            f".permute({self.random.sample(range(x.dim()), x.dim())})",
            f".view({divisor}, -1)",
            f".unsqueeze({dim})",
            ".squeeze()",
            f".expand({[between(1, 2), *(between(1, 3) if n == 1 else n for n in x.shape)]})",
            f".diagonal({between(-1, 1)}, {dim}, {self.dim(x)})",
            f".unfold({dim}, {between(1, max(size, 1))}, {between(1, 3)})",
            f".view({self.random.choice(DTYPES)})",
            f".chunk(2, {dim})[-1]",
            self.strided(x),
        ]
        if x.dim() < 5:
            self.define(name + self.random.choice(views))

    def write(self):
        name, x = self.pick()
        number, dim = self.random.randint(0, 5), self.dim(x)
        writes = [f"{name}.fill_({number})", f"{name}.zero_()"]
        if not overlaps_itself(x):
            a, b = self.operand(x), self.operand(x)
            writes += [f"{name}.copy_({a})", f"torch.add({a}, {b}, out={name})", f"torch.mul({a}, {b}, out={name})"]
            writes += [f"{name}.copy_({self.fresh(x.shape, x.dtype)}.cpu())", f"{name}[...] = {number}"]
        if not overlaps_itself(x) and is_ordinary(x):
            index = f"torch.tensor([{self.random.randrange(max(self.size(x, dim), 1))}], device=device)"
            writes += [
                f"{name}.add_({number})",
                f"{name} *= {a}",
                f"{name}.masked_fill_({a} > 2, {number})",
                f"{name}.index_fill_({dim}, {index}, {number})",
                f"{name}[{name} > 3] = {number}",
                f"torch.where({a} > 2, {b}, {name}, out={name})",
                f"torch._foreach_add_([{name}], [{a}])",
            ]
        self.execute(self.random.choice(writes))

    def derive(self):
        """A new storage. Its strides are PyTorch's to choose, so it is made contiguous."""
        name, x = self.pick()
        if is_ordinary(x):
            resized = f"torch.add({name}, {name}, out={name}.new_empty(0))"
            value = self.random.choice([name, f"({name} * 2)", f"torch.stack([{name}, {name}])", resized])
            self.define(f"{value}.clone(memory_format=torch.contiguous_format)")

    def read(self):
        name, x = self.pick()
        if x.numel() and is_ordinary(x) and self.random.random() < 0.5:
            element = f"{name}[{tuple(self.random.randrange(size) for size in x.shape)}]"
            self.execute(f"number = {self.random.choice([element, f'{name}.max()'])}.item()")
            assert self.lazy["number"] == self.cpu["number"]
        else:
            self.lines.append(f"{name}.cpu()")
            self.compare(name)

    def forget(self):
        self.execute(f"del {self.names.pop(self.random.randrange(len(self.names)))}")

    def cut(self):
        self.execute("sync()")


def check(seeds, steps=60):
    """Returns how many lines ran."""
    lines = 0
    for seed in seeds:
        sequence = Sequence(seed)
        sequence.run(steps)
        lines += len(sequence.lines)
    return lines


if __name__ == "__main__":
    check(range(*map(int, sys.argv[1:])))
