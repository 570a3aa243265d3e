"""Running the generated kernels in numba's simulator, which is pure Python and only for small sizes."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.arith.dtypes import DType, converted
from workbench.arith.expr import Number
from workbench.arith.primitives import PRIMITIVES
from workbench.backends.cuda import toolkit
from workbench.backends.cuda.naming import Labels
from workbench.backends.cuda.prelude import PORTABLE
from workbench.backends.cuda.source import write_kernels
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Kind, refusal
from workbench.ir.limits import refusing_deep_recursion
from workbench.lower.kernel_ir import Program
from workbench.lower.queries import most_statements

MOST_STATEMENTS = 100_000_000  # some minutes' worth
_STATEMENTS_PER_THREAD = 50  # what starting one costs

# The simulator swaps `cuda` in the globals of the kernel's module, so what uses it must be defined there.
_IN_MODULE = """
def jit(launch_bounds):
    def wrap(function):
        def kernel(*arguments):
            with np.errstate(all="ignore"):
                function(*arguments)
        return simulated(kernel)
    return wrap

def shuffle_xor(value, mask):
    thread = cuda.threadIdx.x + cuda.blockDim.x * (cuda.threadIdx.y + cuda.blockDim.y * cuda.threadIdx.z)
    _lanes[thread] = value
    cuda.syncthreads()
    value = _lanes[thread ^ mask]
    cuda.syncthreads()
    return value
"""
_one_at_a_time = threading.Lock()  # the simulator keeps its running kernel in a global


class _Integer:
    """A type that wraps around, as a GPU's do, where NumPy's scalar types would raise."""

    def __init__(self, name: str) -> None:
        self.dtype = np.dtype(name)

    def __call__(self, value: Any) -> Any:
        return np.asarray(value).astype(self.dtype)[()]


def _move(target: Any, target_at: int, source: Any, source_at: int, count: int) -> None:
    for step in range(count):
        target[target_at + step] = source[source_at + step]


class _CopyQueue(threading.local):
    """One thread's asynchronous copies. Each lands as late as it may, so that a missing wait shows."""

    def __init__(self) -> None:
        self._groups: list[list[tuple[Any, ...]]] = [[]]  # the last is not committed yet

    def issue(self, *copy: Any) -> None:
        self._groups[-1].append(copy)

    def commit(self) -> None:
        self._groups.append([])

    def wait(self, pending: int) -> None:
        while len(self._groups) > pending + 1:
            for copy in self._groups.pop(0):
                _move(*copy)


def _helpers() -> dict[str, Any]:
    """What the generated source imports, and a Python function for each of the prelude's intrinsics."""
    # Python's own functions raise where a GPU gives a NaN or an infinity.
    functions = {name: primitive.numpy for name, primitive in PRIMITIVES.items()}
    functions |= {"erf": lambda x: type(x)(math.erf(x)), "erfc": lambda x: type(x)(math.erfc(x))}
    functions["pow"] = lambda a, b: type(a)(np.float_power(a, b))
    names: dict[str, Any] = {"np": np, "cuda": toolkit.numba_cuda(), "simulated": toolkit.simulated}
    names["math"] = SimpleNamespace(inf=np.float64("inf"), nan=np.float64("nan"), **functions)
    names |= {"boolean": np.bool_, "float32": np.float32, "float64": np.float64}
    names |= {dtype.value: _Integer(dtype.value) for dtype in DType if dtype.is_integer}
    names |= {f"{verb}_vector": _move for verb in ("load", "store", "copy", "ldg_load", "ldg_copy")}
    queue = _CopyQueue()
    names |= {"cp_async_ca": queue.issue, "cp_async_cg": queue.issue}
    names |= {"cp_async_commit": queue.commit, "cp_async_wait": queue.wait}
    names |= {"index": int, "below": lambda value, limit: value, "ldg": lambda array, at: array[at]}
    names["select"] = lambda test, a, b: a if test else b
    for name, function in (("add", np.add), ("sub", np.subtract), ("mul", np.multiply)):
        names[f"wrapping_{name}"] = partial(function, dtype=np.int64)
    names |= {"rint_float32": np.rint, "rint_float64": np.rint, "add_rn": np.add, "sub_rn": np.subtract}
    names |= {"to_bits": lambda x: x.view(np.uint32), "from_bits": lambda bits: bits.view(np.float32)}
    for half in (DType.FLOAT16.numpy, DType.BFLOAT16.numpy):
        names[f"from_{half}"] = lambda bits, half=half: np.float32(np.asarray(bits, np.uint16).view(half))
        names[f"to_{half}"] = lambda value, half=half: np.asarray(value).astype(half).view(np.uint16)[()]
    return names | _pair_helpers() | {"_lanes": {}}


def _pair(low: Any, high: Any) -> np.uint32:
    return np.uint32(int(low) | int(high) << 16)


def _halves(pair: Any) -> Array:
    return np.array([int(pair) & 0xFFFF, int(pair) >> 16], np.uint16)


def _store_pair(array: Any, at: int, pair: Any) -> None:
    array[at], array[at + 1] = _halves(pair)


def _rounded_pair(dtype: DType, low: Any, high: Any) -> np.uint32:
    return _pair(*converted([low, high], dtype).view(np.uint16))


def _packed(function: Callable[..., Array], dtype: DType, *pairs: Any) -> np.uint32:
    """In float64, and not by way of float32, so that it stands for the instruction and not for kernel IR."""
    return _rounded_pair(dtype, *function(*(_halves(x).view(dtype.numpy).astype(np.float64) for x in pairs)))


def _pair_helpers() -> dict[str, Any]:
    names: dict[str, Any] = {"pair": _pair, "store_pair": _store_pair}
    names["load_pair"] = lambda array, at: _pair(array[at], array[at + 1])
    names["from_bfloat16x2"] = lambda pair, half: np.float32(_halves(pair).view(DType.BFLOAT16.numpy)[half])
    names["neg_pair"] = lambda pair: pair ^ np.uint32(0x80008000)
    names["abs_pair"] = lambda pair: pair & np.uint32(0x7FFF7FFF)
    for dtype in (DType.FLOAT16, DType.BFLOAT16):
        names[f"to_{dtype}x2"] = partial(_rounded_pair, dtype)
        for name, function in (("add", np.add), ("sub", np.subtract), ("mul", np.multiply)):
            names[f"{name}_{dtype}x2"] = partial(_packed, function, dtype)
    return names


def simulation_cost(program: Program) -> int:
    return most_statements(program, _STATEMENTS_PER_THREAD)


@refusing_deep_recursion()
def simulate(program: Program, labels: Labels, arguments: Sequence[Array | Number]) -> None:
    """Call the program's `launch` with these arguments."""
    if (cost := simulation_cost(program)) > MOST_STATEMENTS:
        message = f'{cost:,} statements would take too long to simulate. Use smaller sizes, or backend="cpu".'
        raise refusal(Kind.TOO_LARGE_TO_SIMULATE, message)
    raise_if_cancelled()
    kernels = write_kernels(program, labels, is_simulated=True)
    module = toolkit.load_module(_IN_MODULE + PORTABLE + kernels.text, _helpers())
    with _one_at_a_time:
        module["launch"](*arguments)
