"""A plain interpreter of the kernel IR, on NumPy's scalars: slow, and independent of every back end."""

import itertools
import math
import operator
from functools import cache, reduce

import ml_dtypes
import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Const
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as k


def _truncated(a, b):
    return (a - np.fmod(a, b)) // b if isinstance(a, np.integer) else a / b


def _ceildiv(a, b):
    return a // b + type(a)(a % b != 0) if isinstance(a, np.integer) else -(-a // b)


PRIMITIVES = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "floordiv": operator.floordiv,
    "div": _truncated, "ceildiv": _ceildiv, "mod": operator.mod,
    "min": np.minimum, "max": np.maximum, "pow": np.float_power,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "shl": np.left_shift, "shr": np.right_shift,
    "neg": np.negative, "round": np.rint, "erf": math.erf, "erfc": math.erfc,
}  # fmt: skip


SCALAR_TYPES = {dtype: dtype.numpy.type for dtype in DType}


@cache
def _literal(constant):
    return np.array(constant.value).astype(constant.dtype.numpy)[()]


def apply(function, dtype, *args):
    """A primitive other than `where`, with a result of `dtype`."""
    if function != "cast":
        return SCALAR_TYPES[dtype]((PRIMITIVES.get(function) or getattr(np, function))(*args))
    [value] = args
    if dtype.is_integer and not isinstance(value, np.integer | np.bool_):
        bits = 64 if dtype.itemsize == 8 or dtype is DType.UINT32 else 32
        low, high = -(2 ** (bits - 1)), 2 ** (bits - (dtype is not DType.UINT64)) - 1
        whole = 0 if math.isnan(value) else int(min(max(float(value), low), high))
        return np.array(whole).astype(dtype.numpy)[()]
    if dtype.is_float8 and value.dtype != dtype.numpy:
        largest = float(ml_dtypes.finfo(dtype.numpy).max)
        value = np.clip(float(value), -largest, largest)
    return np.array(value).astype(dtype.numpy)[()]


class Thread:
    def __init__(self, values, memories, failures):
        self.values, self.memories, self.failures = values, memories, failures

    def locate(self, cell):
        buffer, index = cell.buffer, int(self.evaluate(cell.index))
        assert 0 <= index < buffer.size, f"{buffer.name}[{index}] is out of bounds"
        memory = self.memories[buffer.memory]
        if buffer.name not in memory:
            memory[buffer.name] = np.zeros(buffer.size, buffer.dtype.numpy)
        return memory[buffer.name], index

    def evaluate(self, expr):
        match expr:
            case Const():
                return _literal(expr)
            case k.Cell():
                array, index = self.locate(expr)
                return array[index]
            case Call("where", (condition, then, otherwise)):
                return self.evaluate(then if self.evaluate(condition) else otherwise)
            case Call():
                return apply(expr.function, expr.dtype, *map(self.evaluate, expr.args))
        return SCALAR_TYPES[expr.dtype](self.values[expr])

    def assign(self, cells, values):
        for (array, index), value in zip([self.locate(cell) for cell in cells], values, strict=True):
            array[index] = value

    def run(self, body):
        """Yields each sync that it reaches."""
        for statement in body:
            match statement:
                case k.Store(cells, values):
                    self.assign(cells, [self.evaluate(value) for value in values])
                case k.If(condition, then, otherwise):
                    yield from self.run(then if self.evaluate(condition) else otherwise)
                case k.For(var, inner):
                    for value in range(var.extent):
                        self.values[var] = value
                        yield from self.run(inner)
                case k.VectorCopy():  # an asynchronous one lands at once
                    yield from self.run([statement.as_loop()])
                case k.Require(condition, failure) if not self.evaluate(condition):
                    self.failures.add(failure)
                case k.Barrier() | k.AllReduce():
                    yield statement


def _points(launch, axes):
    variables = [launch.var(axis) for axis in reversed(axes)]
    for point in itertools.product(*(range(var.extent) for var in variables)):
        yield dict(zip(variables, point, strict=True))


def _all_reduce(statement, launch, threads):
    kept = [launch.var(axis) for axis in k.THREAD_TYPES if axis not in statement.over]
    groups = {}
    for thread in threads:
        groups.setdefault(tuple(thread.values[var] for var in kept), []).append(thread)

    def constants(thread, exprs):
        return [Const(thread.evaluate(expr).item(), expr.dtype) for expr in exprs]

    for group in groups.values():
        parts = [constants(thread, statement.cells) for thread in group]
        total = reduce(lambda a, b: constants(threads[0], statement.reducer.combine(a, b)), parts)
        for thread in group:
            thread.assign(statement.cells, [part.value for part in total])


def interpret(program, arrays, scalars=()):
    """Run the program on the arrays, and give the numbers of all the `Require`s that failed."""
    memory = {buffer.name: array for buffer, array in zip(program.buffers, arrays, strict=True)}
    failures = set()
    with np.errstate(all="ignore"):
        for kernel, counters in program.launches():
            fixed = dict(zip((*program.scalars, *kernel.counters), (*scalars, *counters), strict=True))
            for block in _points(kernel.launch, k.BLOCK_TYPES):
                common = {Memory.GLOBAL: memory, Memory.SHARED: {}}
                threads = [
                    Thread(fixed | block | thread, {**common, Memory.LOCAL: {}}, failures)
                    for thread in _points(kernel.launch, k.THREAD_TYPES)
                ]
                for syncs in zip(*(thread.run(kernel.body) for thread in threads), strict=True):
                    if isinstance(syncs[0], k.AllReduce):
                        _all_reduce(syncs[0], kernel.launch, threads)
    return failures
