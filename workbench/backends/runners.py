"""A call made ready on one back end, so that it can be run or timed again and again."""

from __future__ import annotations

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import Number, Symbol
from workbench.backends.call_cache import RepeatedCall, can_repeat, remember
from workbench.backends.cuda import toolkit
from workbench.backends.cuda.compiled import cuda_module
from workbench.backends.cuda.passes import cuda_program
from workbench.backends.runtime.arrays import Array, GpuArray
from workbench.backends.runtime.call import Call, lower_call
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Error, Kind, one_of
from workbench.lower.kernel_ir import (
    RECORD_WORDS,
    Buffer,
    Program,
    Role,
    VectorCopy,
    find_statements,
    witness_in,
)
from workbench.lower.pipeline import Lowered
from workbench.lower.queries import check_shared_memory

if TYPE_CHECKING:
    from workbench.backends.cpu import Compiled

BACKENDS = ("auto", "cuda", "cpu", "simulator", "reference")
_CACHE_FLUSH_BYTES = 512 << 20  # several times any L2
_FLUSHES = 4  # keeps the GPU busy while Python queues the launch, which would otherwise be timed too


def resolve_backend(backend: str) -> str:
    if one_of(backend, BACKENDS, "back end", Kind.UNKNOWN_BACKEND) != "auto":
        return backend
    if obstacle := toolkit.gpu_obstacle():
        _say_once(f"{obstacle} The CPU is used instead.")
    return "cuda" if toolkit.can_use_gpu() else "cpu"


@cache
def _say_once(message: str) -> None:
    logging.getLogger("workbench").warning(message)


def make_runner(call: Call, backend: str) -> Runner:
    """Refuses a schedule that lowering found a problem in."""
    kinds = {"cpu": CpuRunner, "cuda": GpuRunner, "simulator": SimulatorRunner, "reference": ReferenceRunner}
    runner: Runner = kinds[resolve_backend(backend)](call)  # type: ignore[abstract]
    return runner


class Runner(ABC):
    device: str

    @abstractmethod
    def run(self) -> list[Array]: ...

    def remember(self, backend: str, inputs: Sequence[Any]) -> None:  # noqa: B027
        """Let `run_again` answer for arguments like these, if this back end gains by that."""

    def seconds(self) -> float:
        """The time of one run. On the host that includes allocating its outputs."""
        start = time.perf_counter()
        self.run()
        return time.perf_counter() - start


class ReferenceRunner(Runner):
    device = "NumPy, float64"

    def __init__(self, call: Call) -> None:
        self._call = call

    def run(self) -> list[Array]:
        from workbench.backends.reference.evaluate import evaluate

        state = self._call.state
        with np.errstate(all="ignore"):
            pairs = zip(state.outputs, evaluate(self._call, with_bounds=False), strict=True)
            return [self._call.laid_out(id_, e.value.astype(state[id_].dtype.numpy)) for id_, e in pairs]


class _KernelRunner(Runner):
    def __init__(self, call: Call) -> None:
        self._call, lowered = lower_call(call)
        if lowered.problems:
            raise Error(lowered.problems[0])
        self._lowered, self._program = lowered, self._for_target(lowered)
        self._scalars = [call.scalars[symbol] for symbol in lowered.scalars]

    @abstractmethod
    def _for_target(self, lowered: Lowered) -> Program: ...

    def _typed_scalars(self) -> list[Any]:
        pairs = zip(self._program.scalars, self._scalars, strict=True)
        return [_as_bits(np.asarray(value, symbol.dtype.numpy))[()] for symbol, value in pairs]


class CpuRunner(_KernelRunner):
    def __init__(self, call: Call) -> None:
        from workbench.backends import cpu

        super().__init__(call)
        self.device = cpu.device_name()
        self._compiled = _compiled(self._lowered)

    def _for_target(self, lowered: Lowered) -> Program:
        return lowered.cpu_program

    def run(self) -> list[Array]:
        arrays = self._call.host_buffers(self._program)
        self._program.raise_if_failed(self._compiled.run(arrays, self._scalars))
        return self._call.outputs_among(self._program, arrays)

    @cached_property
    def _repeated(self) -> RepeatedCall | None:
        from workbench.backends.cpu.launch import control_words

        if not can_repeat(self._call, self._program):
            return None
        return RepeatedCall(self._call, self._compiled, control_words(self._program, self._scalars))

    def remember(self, backend: str, inputs: Sequence[Any]) -> None:
        if self._repeated:
            remember(self._call, backend, inputs, self._repeated)

    def seconds(self) -> float:
        """By the way that a repeated `f.run` takes, so that little of a small kernel's time is Python's."""
        if not (repeated := self._repeated):
            return super().seconds()
        inputs = [None if isinstance(x, Symbol) else self._call.arrays[x] for x in self._call.state.inputs]
        start = time.perf_counter()
        repeated.run(inputs)
        return time.perf_counter() - start


@lru_cache(128)
def _compiled(lowered: Lowered) -> Compiled:
    """Found by identity, since hashing a program takes longer than running a small one."""
    from workbench.backends import cpu

    return cpu.compile_program(lowered.cpu_program)


class SimulatorRunner(_KernelRunner):
    device = "numba's CUDA simulator"

    def _for_target(self, lowered: Lowered) -> Program:
        return cuda_program(lowered.program)

    def run(self) -> list[Array]:
        from workbench.backends.cuda.simulator import simulate

        # The simulator writes every argument back, so it gets copies of the inputs.
        arrays = [array.copy() for array in self._call.host_buffers(self._program)]
        failure = np.zeros(RECORD_WORDS, np.int64)
        flags: list[Array | Number] = [failure] if self._program.can_fail else []
        simulate(self._program, [*map(_as_bits, arrays), *flags, *self._typed_scalars()])
        self._program.raise_if_failed(witness_in(failure.tolist()))
        return self._call.outputs_among(self._program, arrays)


class GpuRunner(_KernelRunner):
    def __init__(self, call: Call) -> None:
        self.device = toolkit.device_name()
        super().__init__(call)
        for kernel in self._lowered.program.kernels:
            check_shared_memory(kernel, toolkit.most_shared_bytes(), self.device)
        buffers = self._program.buffers
        self._launch = cuda_module(self._lowered.program).namespace["launch"]
        needed = sum(buffer.nbytes for buffer in buffers if not self._resident(buffer))
        require_memory(needed, "Running this on the GPU", toolkit.free_bytes())
        self._arrays = [self._device_array(buffer) for buffer in buffers]
        self._flags = [toolkit.upload(np.zeros(RECORD_WORDS, np.int64))] if self._program.can_fail else []
        self._arguments = [*self._arrays, *self._flags, *self._typed_scalars()]

    def _for_target(self, lowered: Lowered) -> Program:
        return cuda_module(lowered.program).program

    def _resident(self, buffer: Buffer) -> GpuArray | None:
        """An input that is on the GPU already, and aligned for any access that the kernel makes to it."""
        array = None if buffer.tensor is None else self._call.arrays.get(buffer.tensor)
        if buffer.role is not Role.INPUT or not isinstance(array, GpuArray) or 0 in array.shape:
            return None
        copies = (x for kernel in self._program.kernels for x in find_statements(VectorCopy, kernel.body))
        widths = [copy.width for copy in copies if copy.source.buffer == buffer]
        return None if array.address % (max(widths, default=1) * buffer.dtype.itemsize) else array

    def _device_array(self, buffer: Buffer) -> Any:
        dtype = "uint16" if buffer.dtype.is_half else buffer.dtype.value
        if resident := self._resident(buffer):
            return toolkit.borrow(resident.address, buffer.size, dtype, resident.owner)
        if buffer.role is Role.INPUT and buffer.size:
            return toolkit.upload(_as_bits(self._call.flat_input(buffer)))
        return toolkit.allocate(buffer.size, dtype)

    def _timed_launch(self) -> float:
        start, end = toolkit.event(), toolkit.event()
        with toolkit.quietly(), toolkit.reporting_failure("launch this kernel"):
            start.record()
            self._launch(*self._arguments)
            end.record()
        # Waiting in Python lets an interrupt through. The kernel itself cannot be stopped.
        deadline = time.perf_counter() + 0.002
        while not end.query():
            raise_if_cancelled()
            time.sleep(0.0005 if time.perf_counter() > deadline else 0)
        return float(start.elapsed_time(end)) / 1e3

    def run(self) -> list[Array]:
        self._timed_launch()
        for flag in self._flags:
            self._program.raise_if_failed(witness_in(flag.copy_to_host()))
        outputs = [
            (b, a) for b, a in zip(self._program.buffers, self._arrays, strict=True) if b.role is Role.OUTPUT
        ]
        require_memory(sum(buffer.nbytes for buffer, _ in outputs), "Bringing the outputs back")
        return self._call.outputs(
            {b.tensor: (a.copy_to_host() if b.size else np.empty(0)).view(b.dtype.numpy) for b, a in outputs}
        )

    def seconds(self) -> float:
        """Between CUDA events, with the inputs resident and the L2 cache flushed."""
        for _ in range(_FLUSHES):
            toolkit.clear(_flush_buffer())
        return self._timed_launch()


@cache
def _flush_buffer() -> Any:
    return toolkit.allocate(min(_CACHE_FLUSH_BYTES, toolkit.free_bytes() // 4), "uint8")


def _as_bits(array: Array) -> Array:
    return array.view(np.uint16) if DType(array.dtype.name).is_half else array
