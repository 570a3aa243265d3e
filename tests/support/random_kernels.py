"""Random kernel IR that is valid by construction: in bounds, initialised and free of races.

Its arithmetic is exact in any order, so every back end must give the same bits.
"""

import itertools
import math
import random

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Symbol, Var, all_of, call, cast, const
from workbench.arith.simplify import bounds, simplify
from workbench.ir.domain import ParallelType as P
from workbench.ir.op import Reducer
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as k

BLOCKS = [(1, 1, 1)] * 3 + [(n, 1, 1) for n in (2, 7, 8, 32, 37, 48, 64, 96)]
BLOCKS += [(4, 3, 1), (16, 2, 2), (1, 16, 1), (2, 9, 1), (40, 2, 1), (1, 1, 8)]
SCALE = Symbol("scale", DType.INT32)


def flattened(variables):
    """The row-major number of a point, and how many points there are."""
    number = ZERO
    for var in variables:
        number = number * var.extent + var
    return simplify(number), math.prod(var.extent for var in variables)


def nest(loops, body):
    for var, parallel in reversed(loops):
        body = [k.For(var, tuple(body), parallel)]
    return list(body)


def store(cell, value):
    return k.Store((cell,), (cast(value, cell.dtype),), 0)


class RandomKernel:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.names = itertools.count()
        self.launch = k.Launch(rng.choice([(1, 1, 1), (2, 1, 1), (3, 1, 1), (1, 2, 2)]), rng.choice(BLOCKS))
        self.blocks = [self.launch.var(axis) for axis in reversed(k.BLOCK_TYPES)]
        self.threads = [self.launch.var(axis) for axis in reversed(k.THREAD_TYPES)]
        self.group = rng.choice([1, 1, 2, 3, 4, 4, 8] + [20, 35] * (self.launch.threads < 10))
        self.long = 9 if self.launch.blocks * self.launch.threads * self.group <= 300 else 2
        self.buffers, self.held = [], []
        body = []
        for _ in range(rng.randint(1, 4)):
            body += self.stage([])
        body += self.write_out([])
        self.buffers.sort(key=lambda buffer: buffer.role is not k.Role.INPUT)
        kernel = k.Kernel("random", self.launch, tuple(body))
        self.program = k.Program((kernel,), tuple(self.buffers), (SCALE,))

    def chance(self, share):
        return self.rng.random() < share

    def buffer(self, size, memory, role=k.Role.TEMPORARY, dtypes=tuple(DType)):
        name = f"t{next(self.names)}"
        buffer = k.Buffer(name, self.rng.choice(dtypes), size, memory, role, label=name, shape=(size,))
        if memory is Memory.GLOBAL:
            self.buffers.append(buffer)
        return buffer

    def loop(self, extent, kinds=(P.SERIAL, P.SERIAL, P.UNROLL)):
        return Var(f"i{next(self.names)}", extent), self.rng.choice(kinds)

    def lanes(self):
        return self.loop(self.group, (P.SERIAL, P.VECTORIZE))

    def position(self, loops, within_block=False):
        """A number that no other thread or iteration has: usually the coalesced one."""
        inner = [var for var, _ in loops]
        order = [*([] if within_block else self.blocks), *inner[:-1], *self.threads, *inner[-1:]]
        if self.chance(0.25):
            self.rng.shuffle(order)
        return flattened(order)

    def scrambled(self, index):
        """As merges, transposes, broadcasts, slices and flips leave an index."""
        divisor = self.rng.choice([2, 3, 8, 16, 50, 64, 100])
        choices = [index, index, index, index % divisor, index // divisor, index * 2 + 1]
        choices += [
            index // divisor * (divisor + 3) + index % divisor,
            index % divisor * 11 + index // divisor,
        ]
        return simplify(self.rng.choice([*choices, int(bounds(index)[1]) - index]))

    def condition(self, loops):
        index, count = self.position(loops)
        axis = self.rng.choice(self.threads + self.blocks[-1:] + self.threads[-1:])
        choices = [index < self.rng.randint(count // 2, count), index >= self.rng.randint(0, count // 2)]
        choices += [axis < self.rng.randint(1, axis.extent), call("eq", axis, 0), self.scrambled(index) < 40]
        if self.chance(0.15):
            return self.read_input(loops) < self.rng.choice([0, 4])
        return simplify(all_of(self.rng.sample(choices, self.rng.choice([1, 1, 2]))))

    def read_input(self, loops):
        index = self.scrambled(self.position(loops)[0])
        size = int(bounds(index)[1]) + 1
        if self.chance(0.2):  # padded on both sides
            size, index = max(size - self.rng.randint(2, 9), 1), simplify(index - 2)
            cell = k.Cell(self.buffer(size, Memory.GLOBAL, k.Role.INPUT), index)
            inside = simplify(all_of([index >= 0, index < size]))
            return cast(call("where", inside, cell, const(1, cell.dtype)), DType.INT32)
        value = cast(k.Cell(self.buffer(size, Memory.GLOBAL, k.Role.INPUT), index), DType.INT32)
        if self.chance(0.1):  # a gather, which a condition on the data keeps in bounds
            cell = k.Cell(self.buffer(4, Memory.GLOBAL, k.Role.INPUT), cast(value, DType.INT64))
            return call("where", all_of([value >= 0, value < 4]), cast(cell, DType.INT32), 0)
        return value

    def value(self, loops, depth=2):
        """A small int32."""
        if depth and self.chance(0.6):
            a, b = self.value(loops, depth - 1), self.value(loops, depth - 1)
            if self.chance(0.2):
                return call("where", self.condition(loops), a, b)
            if self.chance(0.5):
                return call(self.rng.choice(["sub", "mul", "floordiv", "mod", "xor"]), a, b) % 17
            floats = (cast(part, DType.FLOAT32) for part in (a, b))
            return cast(call(self.rng.choice(["add", "max", "min"]), *floats), DType.INT32)
        if self.held and self.chance(0.5):
            buffer = self.rng.choice(self.held)
            index = flattened([var for var, _ in loops[-2:]])[0]
            index = self.rng.choice([index, index, index, index + 1, buffer.size - 1 - index]) % buffer.size
            return cast(k.Cell(buffer, simplify(index)), DType.INT32)
        if self.chance(0.15):
            return self.rng.choice([SCALE, cast(self.position(loops)[0] % 13, DType.INT32)])
        return self.read_input(loops)

    def computed(self, cell, loops):
        """Statements that set the cell, perhaps under a predicate or through a buffer of their own."""
        body = [store(cell, self.value(loops))]
        if self.chance(0.3):
            own = k.Cell(self.buffer(1, Memory.LOCAL), ZERO)
            body = [k.Allocate(own.buffer), store(own, self.value(loops)), store(cell, own)]
        if self.chance(0.1):
            body.append(k.Require(self.value(loops, 0) < 4, self.rng.randrange(2), 0))
        if self.chance(0.3):
            return [store(cell, const(2)), k.If(self.condition(loops), tuple(body))]
        if self.chance(0.15):
            return [k.If(self.condition(loops), tuple(body), (store(cell, self.value(loops, 1)),))]
        return body

    def stage(self, outer):
        stages = [self.fill, self.vector_load, self.accumulate, self.exchange, self.all_reduce]
        stages += [self.update] * 2 * bool(self.held) + [self.repeat] * (not outer)
        return self.rng.choice(stages)(outer)

    def update(self, outer):
        """Overwrite a buffer in place, in serial loops that may read what their other iterations write."""
        buffer = self.rng.choice(self.held)
        inner = math.gcd(buffer.size, self.group)
        loops = [self.loop(buffer.size // inner), self.loop(inner)]
        cell = k.Cell(buffer, flattened([var for var, _ in loops])[0])
        return nest(loops, [store(cell, (self.value(outer + loops) + cast(cell, DType.INT32)) % 17)])

    def fill(self, outer):
        loops = [self.loop(self.rng.choice([1, 2, 3])), self.lanes()]
        index, size = flattened([var for var, _ in loops])
        buffer = self.buffer(size, Memory.LOCAL)
        body = nest(loops, self.computed(k.Cell(buffer, index), outer + loops))
        self.held.append(buffer)
        return [k.Allocate(buffer), *body]

    def vector_load(self, outer):
        lane, _ = self.lanes()
        start, count = flattened(self.blocks + [var for var, _ in outer] + self.threads)
        source = self.buffer(count * self.group, Memory.GLOBAL, k.Role.INPUT)
        target = self.buffer(self.group, Memory.LOCAL, dtypes=[source.dtype])
        self.held.append(target)
        copy = k.VectorCopy(k.Cell(target, ZERO), k.Cell(source, simplify(start * self.group)), lane, 0)
        return [k.Allocate(target), copy]

    def accumulate(self, outer):
        wide = self.chance(0.5)
        loops = [self.loop(self.rng.choice([2, self.long])), self.lanes() if wide else self.loop(self.group)]
        total = self.buffer(self.group if wide else 1, Memory.LOCAL, dtypes=[DType.INT32, DType.FLOAT32])
        cell = k.Cell(total, loops[1][0] if wide else ZERO)
        step = [store(cell, cell + cast(self.value(outer + loops, 1), total.dtype))]
        step = [k.If(self.condition(outer + loops), tuple(step))] if self.chance(0.4) else step
        body = nest(loops, step)
        body = [k.If(self.condition(outer), tuple(body))] if self.chance(0.3) else body
        self.held.append(total)
        return [k.Allocate(total), *nest(loops[1:], [store(cell, const(0))]), *body]

    def exchange(self, outer):
        loops = [self.lanes()]
        index, size = self.position(loops, within_block=True)
        shared, local = self.buffer(size, Memory.SHARED), self.buffer(self.group, Memory.LOCAL)
        other = simplify(self.scrambled(self.position(loops, within_block=True)[0]) % size)
        there = nest(loops, self.computed(k.Cell(shared, index), outer + loops))
        back = nest(loops, [store(k.Cell(local, loops[0][0]), k.Cell(shared, other))])
        self.held.append(local)
        return [k.Allocate(shared), k.Allocate(local), *there, k.Barrier(), *back, k.Barrier()]

    def all_reduce(self, outer):
        reducer = self.rng.choice([Reducer.SUM, Reducer.MAX, Reducer.MIN])
        loops = [self.loop(self.rng.choice([1, self.group]))]
        dtypes = [DType.BOOL, DType.INT64, DType.FLOAT32, DType.FLOAT64]
        cell = k.Cell(self.buffer(loops[0][0].extent, Memory.LOCAL, dtypes=dtypes), loops[0][0])
        over = tuple(self.rng.sample(k.THREAD_TYPES, self.rng.randint(1, 3)))
        fill = nest(loops, self.computed(cell, outer + loops))
        reduce = nest(loops, [k.AllReduce((cell,), reducer, over, 0)])
        self.held.append(cell.buffer)
        uniform = self.blocks[-1] * 1000 + self.threads[-1] < 1000
        return [
            k.Allocate(cell.buffer),
            *fill,
            *([k.If(uniform, tuple(reduce))] if self.chance(0.2) else reduce),
        ]

    def repeat(self, outer):
        loops, held = [self.loop(2)], list(self.held)
        body = self.stage(loops) + self.write_out(loops)
        self.held = held
        return nest(loops, body)

    def write_out(self, outer):
        loops = [self.loop(self.rng.choice([1, 1, 2, self.long])), self.lanes()]
        index, size = self.position(outer + loops)
        if self.chance(0.2):
            index = simplify((index + 5) % size)
        size -= self.rng.randrange(size // 2 + 1) * self.chance(0.5)
        cell = k.Cell(self.buffer(size, Memory.GLOBAL, k.Role.OUTPUT), index)
        everything = self.value(outer + loops)
        for buffer in self.held:
            at = simplify(flattened([var for var, _ in loops])[0] % buffer.size)
            everything = everything * 3 + cast(k.Cell(buffer, at), DType.INT32)
        return nest(loops, [k.If(simplify(index < size), (store(cell, everything % 101),))])


def random_program(seed):
    return RandomKernel(seed).program


def arrays_for(program, seed=0):
    """Small whole numbers in the inputs, and a marker in all else."""
    rng = np.random.default_rng(seed)
    return [
        (rng.integers(-4, 5, b.size) if b.role is k.Role.INPUT else np.full(b.size, -7)).astype(b.dtype.numpy)
        for b in program.buffers
    ]
