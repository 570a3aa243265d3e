"""What this device can do: a plain copy and a run of multiply-adds, timed as any schedule is."""

from __future__ import annotations

import operator
import statistics
from functools import lru_cache, reduce

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, const
from workbench.backends.runners import make_runner
from workbench.backends.runtime.call import Call, make_call
from workbench.ir.domain import parse_parallel_type
from workbench.ir.op import Load, Position
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Step, apply_all
from workbench.measure.noise import take_turns
from workbench.measure.work import bytes_moved, flops
from workbench.schedule.primitives.define import AddInput, AddOutput, Define
from workbench.schedule.primitives.loops import Parallelize

_SECONDS = 0.1
_THREADS, _VECTOR = 256, 4
_LARGEST_COPY = 1 << 30  # bytes moved: far beyond any cache, so a larger one would be no slower
_CHAINS, _LINKS = 48, 6  # short chains, so that a processor overlaps enough of them to hide their latency
_PEAK_BLOCKS = {"cuda": 1 << 17, "cpu": 1 << 12}


def copy_gb_per_s(moved: int, backend: str) -> float:
    """Of a copy that moves about as many bytes, and so meets the same caches and the same cost of a call."""
    vectors = max(min(moved, _LARGEST_COPY) // (2 * _VECTOR * DType.FLOAT32.itemsize), 1)
    spare_bits = max(vectors.bit_length() - 4, 0)  # near sizes share a kernel
    vectors = vectors >> spare_bits << spare_bits
    threads = min(vectors, _THREADS)
    shape = (vectors // threads, threads, _VECTOR)
    call = _call(_copy(shape), shape)
    return bytes_moved(call) / statistics.median(_seconds(call, backend)) / 1e9


def peak_gflop_per_s(backend: str) -> float:
    """In float32, at the best of the runs. Tensor cores are not used."""
    shape = (_PEAK_BLOCKS[backend], _THREADS)
    call = _call(_multiply_adds(shape), shape)
    return flops(call) / min(_seconds(call, backend)) / 1e9


def _call(state: State, shape: tuple[int, ...]) -> Call:
    # Not zeros: the system would back those with a single page, which never leaves the cache.
    return make_call(state, [np.full(shape, 0.5, np.float32)])


def _seconds(call: Call, backend: str) -> list[float]:
    return take_turns([make_runner(call, backend).seconds], _SECONDS)[0]


@lru_cache(64)
def _copy(shape: tuple[int, ...]) -> State:
    return _kernel(shape, Define("set", (TensorRef(0),)))


@lru_cache(2)
def _multiply_adds(shape: tuple[int, ...]) -> State:
    x = Load(0, (Position(0), Position(1)), DType.FLOAT32)
    chains: list[Expr] = [x + float(start) for start in range(1, _CHAINS + 1)]
    for _ in range(_LINKS):
        chains = [chain * x + x for chain in chains]
    return _kernel(shape, Define("compute", (shape, reduce(operator.add, chains))))


def _kernel(shape: tuple[int, ...], op: Step) -> State:
    steps = [AddInput("x", tuple(map(const, shape))), op, AddOutput(1)]
    for axis, (size, name) in enumerate(zip(shape, ("BIDx", "TIDx", "Vectorize"), strict=False)):
        if size > 1:
            steps.append(Parallelize(1, axis, parse_parallel_type(name)))
    return apply_all(State(), steps)
