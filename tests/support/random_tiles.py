"""Random kernel IR of the kind that CPU schedules give: one thread, and tiles that overhang a matrix.

It is valid by construction, and its arithmetic is exact.
"""

import itertools
import random

from support.random_kernels import SCALE, nest, store
from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Var, all_of, call, cast, const
from workbench.arith.simplify import simplify
from workbench.ir.domain import ParallelType as P
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as k


class RandomTiles:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.names, self.buffers = itertools.count(), []
        self.height, self.width = rng.choice([(6, 16), (8, 8), (16, 19), (20, 3), (9, 5), (3, 45), (12, 2)])
        self.rows, self.columns = (
            rng.choice([side, 2 * side, rng.randint(1, 2 * side)]) for side in (self.height, self.width)
        )
        launch = k.Launch((-(-self.columns // self.width), -(-self.rows // self.height), 1))
        self.i, self.j = Var("i", self.height), Var("j", self.width)
        self.y = simplify(launch.var(P.BIDY) * self.height + self.i)
        self.x = simplify(launch.var(P.BIDX) * self.width + self.j)
        self.inside = simplify(all_of([self.y < self.rows, self.x < self.columns]))
        body = rng.choice([self.direct, self.staged, self.summed])()
        self.buffers.sort(key=lambda buffer: buffer.role is not k.Role.INPUT)
        self.program = k.Program((k.Kernel("tiles", launch, tuple(body)),), tuple(self.buffers), (SCALE,))

    def buffer(self, size, role=k.Role.INPUT, dtypes=tuple(DType)):
        memory = Memory.LOCAL if role is k.Role.TEMPORARY else Memory.GLOBAL
        buffer = k.Buffer(f"t{next(self.names)}", self.rng.choice(dtypes), size, memory, role)
        self.buffers += [buffer] * (memory is Memory.GLOBAL)
        return buffer

    def matrix(self, y, x, role=k.Role.INPUT):
        index = self.rng.choice([y * self.columns + x] * 2 + [x * self.rows + y])
        return k.Cell(self.buffer(self.rows * self.columns, role), simplify(index))

    def load(self):
        """Plain, broadcast, padded, clamped, or at an index from data."""
        y, x = self.y + self.rng.randint(-1, 1), self.x + self.rng.randint(-2, 2)
        kind = self.rng.choice(["plain", "plain", "row", "column", "padded", "clamped", "picked", "scaled"])
        if kind == "padded":
            inside = simplify(all_of([y >= 0, y < self.rows, x >= 0, x < self.columns]))
            return call("where", inside, cast(self.matrix(y, x), DType.INT32), 1)
        if kind == "picked":
            pick = k.Cell(self.buffer(self.rows * self.columns, dtypes=[DType.INT64]), self.pick_index())
            cell = k.Cell(self.buffer(3 * self.columns), pick * self.columns + self.x)
            return call("where", all_of([pick >= 0, pick < 3]), cast(cell, DType.INT32), 2)
        y, x = {
            "clamped": (
                call("max", call("min", y, self.rows - 1), 0),
                call("min", call("max", x, 0), self.columns - 1),
            ),
            "row": (ZERO, self.x),
            "column": (self.y, ZERO),
            "scaled": (self.y // 2, self.x // 3),
        }.get(kind, (self.y, self.x))
        return cast(self.matrix(y, x), DType.INT32)

    def pick_index(self):
        return simplify(self.rng.choice([self.y, self.y * self.columns + self.x]))

    def over_tile(self, body, test=None):
        loops = [(self.i, self.rng.choice([P.SERIAL, P.UNROLL])), (self.j, P.SERIAL)]
        guarded = k.guarded(self.inside if test is None else test, tuple(body))
        return nest(loops[:: self.rng.choice([1, 1, 1, -1])], guarded)

    def write_out(self, value):
        own = k.Cell(self.buffer(1, k.Role.TEMPORARY, [DType.INT32]), ZERO)
        result = store(self.matrix(self.y, self.x, k.Role.OUTPUT), (own * 3 + value) % 101)
        chosen = k.If(own < 1, (result,)) if self.rng.random() < 0.2 else result
        return self.over_tile([k.Allocate(own.buffer), store(own, self.load()), chosen])

    def tile(self):
        buffer = self.buffer(self.height * self.width, k.Role.TEMPORARY, [DType.INT32, DType.FLOAT32])
        orders = [self.i * self.width + self.j] * 2 + [self.j * self.height + self.i]
        return k.Cell(buffer, simplify(self.rng.choice(orders)))

    def direct(self):
        return self.write_out(self.load())

    def staged(self):
        cell = self.tile()
        fill = self.over_tile([store(cell, self.load())])
        return [k.Allocate(cell.buffer), *fill, *self.write_out(cast(cell, DType.INT32))]

    def summed(self):
        cell, term = self.tile(), Var("term", 9)
        factor = k.Cell(self.buffer(self.rows * 9), simplify(self.y * 9 + term))
        product = cast(cast(factor, DType.INT32) % 5 * (self.load() % 7), cell.dtype)
        clear = nest([(self.i, P.UNROLL), (self.j, P.SERIAL)], [store(cell, const(0))])
        test = simplify(all_of([self.inside, term < self.rng.choice([7, 9, 9])]))
        add = k.For(term, tuple(self.over_tile([store(cell, cell + product)], test)))
        return [k.Allocate(cell.buffer), *clear, add, *self.write_out(cast(cell, DType.INT32))]


def random_tiles(seed):
    return RandomTiles(seed).program
