"""The two sides of a roofline: the work that a call must do, and the speed that the device can reach.

The work is the least that any schedule moves and computes. The speeds are those of a plain copy and of a run
of multiply-adds, timed as any schedule is.
"""

import math
import operator
import statistics
from functools import lru_cache, reduce

import numpy as np

from workbench.arith import expr
from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, const
from workbench.backends.runners import make_runner
from workbench.backends.runtime.call import Call, make_call
from workbench.ids import TensorId
from workbench.ir.domain import parse_parallel_type
from workbench.ir.op import Load, Op, Position, Reducer, Scan
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Step, apply_all
from workbench.ir.tensor import Tensor
from workbench.measure.noise import take_turns
from workbench.schedule.primitives.define import AddInput, AddOutput, Define
from workbench.schedule.primitives.loops import Parallelize

_FREE = ("cast", "where")
_WELFORD_STEP = 6  # two differences, a quotient, a product and two sums
_INPUT, _OUTPUT = TensorId(0), TensorId(1)  # of the kernels that measure the device
_SECONDS = 0.1
_THREADS, _VECTOR = 256, 4
_LARGEST_COPY = 1 << 30  # bytes moved: far beyond any cache, so a larger one would be no slower
_CHAINS, _LINKS = 48, 6  # short chains, so that a processor overlaps enough of them to hide their latency
_PEAK_BLOCKS = {"cuda": 1 << 17, "cpu": 1 << 12}


def bytes_moved(call: Call) -> int:
    """The least traffic of any schedule: each output once, and once each input that one of them needs."""
    state = call.state
    ids = {*state.outputs, *(id_ for tensor in state.live for id_ in tensor.producers if state[id_].is_input)}
    return sum(math.prod(call.binding.stored_shape(state[id_])) * state[id_].dtype.itemsize for id_ in ids)


def flops(call: Call) -> int:
    """Each operation on floats counts as one, be it `add` or `exp`. What a schedule repeats is left out."""
    return sum(_flops_of(call, x, x.op) for x in call.state.live if x.op and x.id == x.op.outputs[0])


def _flops_of(call: Call, tensor: Tensor, op: Op) -> int:
    reduced = [axis.extent for axis in tensor.domain(tensor.logical) if axis.is_reduction]
    if op.update:
        looped = tensor.domain(tensor.domains.looped(tensor.logical))
        return math.prod(call.binding.evaluate(x.extent) for x in looped) * _count(*op.update.expressions)
    each_term = _count(*op.values) + (isinstance(op.ordered, Scan) and tensor.dtype.is_float)
    if op.reducer and op.values[0].dtype.is_float:
        each_term += _WELFORD_STEP if op.reducer is Reducer.WELFORD else 1
    each_element = math.prod(map(call.binding.evaluate, reduced)) * each_term
    each_element += 0 if op.epilogue is None else _count(op.epilogue)
    return math.prod(call.binding.stored_shape(tensor)) * each_element


def _count(*expressions: expr.Expr) -> int:
    calls = expr.find(expr.Call, *expressions)
    return sum(call.dtype.is_float and call.function not in _FREE for call in calls)


def copy_gb_per_s(moved: int, backend: str) -> float:
    """The speed of a copy that moves about as many bytes, and so meets the same caches and overheads."""
    vectors = max(min(moved, _LARGEST_COPY) // (2 * _VECTOR * DType.FLOAT32.itemsize), 1)
    spare_bits = max(vectors.bit_length() - 4, 0)  # near sizes share a kernel
    vectors = vectors >> spare_bits << spare_bits
    threads = min(vectors, _THREADS)
    shape = (vectors // threads, threads, _VECTOR)
    call, seconds = _timed(_copy(shape), shape, backend)
    return bytes_moved(call) / statistics.median(seconds) / 1e9


def peak_gflop_per_s(backend: str) -> float:
    """The best speed of a kernel of float32 multiply-adds. Tensor cores are not used."""
    shape = (_PEAK_BLOCKS[backend], _THREADS)
    call, seconds = _timed(_multiply_adds(shape), shape, backend)
    return flops(call) / min(seconds) / 1e9


def _timed(state: State, shape: tuple[int, ...], backend: str) -> tuple[Call, list[float]]:
    # Not zeros: the system would back those with a single page, which never leaves the cache.
    call = make_call(state, [np.full(shape, 0.5, np.float32)])
    return call, take_turns([make_runner(call, backend).seconds], _SECONDS)[0]


@lru_cache(64)
def _copy(shape: tuple[int, ...]) -> State:
    return _kernel(shape, Define("set", (TensorRef(_INPUT),)))


@lru_cache(2)
def _multiply_adds(shape: tuple[int, ...]) -> State:
    x = Load(_INPUT, (Position(0), Position(1)), DType.FLOAT32)
    chains: list[Expr] = [x + float(start) for start in range(1, _CHAINS + 1)]
    for _ in range(_LINKS):
        chains = [chain * x + x for chain in chains]
    return _kernel(shape, Define("compute", (shape, reduce(operator.add, chains))))


def _kernel(shape: tuple[int, ...], op: Step) -> State:
    steps = [AddInput("x", tuple(map(const, shape))), op, AddOutput(_OUTPUT)]
    for axis, (size, name) in enumerate(zip(shape, ("BIDx", "TIDx", "Vectorize"), strict=False)):
        if size > 1:
            steps.append(Parallelize(_OUTPUT, axis, parse_parallel_type(name)))
    return apply_all(State(), steps)
