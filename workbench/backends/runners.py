"""A call made ready on one back end, so that it can be run or timed again and again."""

from __future__ import annotations

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import Number, Symbol
from workbench.backends.cuda import toolkit
from workbench.backends.cuda.compiled import cuda_module
from workbench.backends.cuda.naming import labels_of
from workbench.backends.cuda.passes import cuda_program
from workbench.backends.reference.evaluate import evaluate
from workbench.backends.runtime.arrays import Array, GpuArray
from workbench.backends.runtime.call import Call, layout_of, lower_call
from workbench.backends.runtime.memory import aligned_block, require_buffers, require_memory
from workbench.diagnostics import Error, Kind, one_of
from workbench.lower.kernel_ir import RECORD_WORDS, Buffer, Role, VectorCopy, find_statements, witness_in
from workbench.lower.pipeline import Lowered
from workbench.lower.queries import check_shared_memory

if TYPE_CHECKING:
    from workbench.backends.cpu import Compiled

BACKENDS = ("auto", "cuda", "cpu", "simulator", "reference")
_CACHE_FLUSH_BYTES = 512 << 20  # several times any L2
_FLUSHES = 4  # keeps the GPU busy while Python queues the launch, which would otherwise be timed too


def resolve_backend(backend: str) -> str:
    """Check the name of a back end, and decide what "auto" means on this machine."""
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
    return kinds[resolve_backend(backend)](call)  # type: ignore[abstract]


class Runner(ABC):
    device: str
    doubt = ""  # why its outputs do not count as correct, even if they match the reference

    def __init__(self, call: Call) -> None:
        self._call = call

    @abstractmethod
    def run(self) -> list[Array]: ...

    def run_on_gpu(self) -> Sequence[Array | GpuArray]:
        """As `run`, but an output that is computed on a GPU stays there."""
        return self.run()

    def compile_seconds(self) -> float:
        """What lowering and compiling took when they were done, even if they have since come from a cache."""
        return 0.0

    def seconds(self) -> float:
        """The time of one run. On the host that includes allocating its outputs."""
        start = time.perf_counter()
        self.run()
        return time.perf_counter() - start


class ReferenceRunner(Runner):
    device = "NumPy, float64"

    def run(self) -> list[Array]:
        state, binding = self._call.state, self._call.binding
        with np.errstate(all="ignore"):
            pairs = zip(state.outputs, evaluate(self._call, with_bounds=False), strict=True)
            return [layout_of(state, id_, binding).copy_of(estimate.value) for id_, estimate in pairs]


class _KernelRunner(Runner):
    def __init__(self, call: Call) -> None:
        self._call, self._lowered = lower_call(call)
        if self._lowered.problems:
            raise Error(self._lowered.problems[0])
        self._scalars = [call.scalars[symbol] for symbol in self._lowered.scalars]

    def _typed_scalars(self) -> list[Any]:
        pairs = zip(self._lowered.scalars, self._scalars, strict=True)
        return [_as_bits(np.asarray(value, symbol.dtype.numpy))[()] for symbol, value in pairs]


class CpuRunner(_KernelRunner):
    def __init__(self, call: Call) -> None:
        from workbench.backends import cpu

        super().__init__(call)
        self.device, self._program = cpu.device_name(), self._lowered.cpu_program
        self.function = CpuFunction(self._call, _compiled(self._lowered), self._scalars)
        inputs = {call.state.inputs.index(b.tensor): b for b in self._program.buffers if b.role is Role.INPUT}
        self._inputs = {place: self._call.flat_input(b).view(np.uint8) for place, b in inputs.items()}

    def run(self) -> list[Array]:
        return self.function(self._inputs)

    def compile_seconds(self) -> float:
        return self._lowered.seconds + self._lowered.for_cpu[1] + _compiled(self._lowered).compile_seconds

    def reads_in_place(self, arguments: Sequence[Any]) -> bool:
        """Whether `function` needs only their addresses, and so serves any others with their signature."""
        state, arrays = self._call.state, self._call.arrays
        return all(
            not isinstance(given, np.ndarray)
            if isinstance(item, Symbol)
            else arrays[item] is given
            and 0 not in given.shape
            and not (item in state.output_ids or self._call.is_packed(item))
            for item, given in zip(state.inputs, arguments, strict=True)
        )


class CpuFunction:
    """Machine code with the layouts and the scalars of one call, but none of its arrays.

    After a large kernel the caches hold nothing of Python's, so all that can be is worked out beforehand.
    """

    def __init__(self, call: Call, compiled: Compiled, scalars: Sequence[Number]) -> None:
        from workbench.backends.cpu.launch import control_words

        program = compiled.program
        self._compiled, self._control = compiled, control_words(program, scalars)
        self._places = [call.state.inputs.index(b.tensor) for b in program.buffers if b.role is Role.INPUT]
        self._needs = {buffer: buffer.nbytes for buffer in program.buffers if buffer.role is not Role.INPUT}
        self._sizes, self._outputs = list(self._needs.values()), list(call.output_buffers(program))

    def __call__(self, arguments: Sequence[Any] | Mapping[int, Any]) -> list[Array]:
        require_buffers(self._needs, "Running this schedule")
        blocks, addresses, outputs = [], [], []
        for place in self._places:
            blocks.append((array := arguments[place], 0))
            addresses.append(array.ctypes.data)
        for size in self._sizes:
            memory, offset, address = aligned_block(size)
            blocks.append((memory, offset))
            addresses.append(address)
        if witness := self._compiled.run_at(addresses, self._control, blocks):
            self._compiled.program.raise_if_failed(witness)
        for place, layout, is_shared in self._outputs:
            memory, offset = blocks[place]
            outputs.append(layout.view(memory, offset, is_shared))
        return outputs


@lru_cache(128)
def _compiled(lowered: Lowered) -> Compiled:
    """Found by identity, since hashing a program takes longer than running a small one."""
    from workbench.backends import cpu

    return cpu.compile_program(lowered.cpu_program)


class SimulatorRunner(_KernelRunner):
    device = "numba's CUDA simulator"

    def run(self) -> list[Array]:
        from workbench.backends.cuda.simulator import simulate

        program, failure = cuda_program(self._lowered.program), np.zeros(RECORD_WORDS, np.int64)
        # The simulator writes every argument back, so it gets copies of the inputs.
        arrays = [array.copy() for array in self._call.host_buffers(program)]
        arguments = [*map(_as_bits, arrays), *[failure] * program.can_fail, *self._typed_scalars()]
        simulate(program, labels_of(self._lowered.state), arguments)
        program.raise_if_failed(witness_in(failure.tolist()))
        return self._call.outputs(program, arrays)


class GpuRunner(_KernelRunner):
    def __init__(self, call: Call) -> None:
        self.device = toolkit.device_name()
        super().__init__(call)
        for kernel in self._lowered.program.kernels:
            check_shared_memory(kernel, toolkit.most_shared_bytes(), self.device)
        self._module = module = cuda_module(self._lowered)
        module.require_capability()
        self._program, self._launch = module.program, module.namespace["launch"]
        buffers = self._program.buffers
        needs = {x: x.nbytes for x in buffers if not (x.is_read_only and self._resident(x))}
        require_buffers(needs, "Running this schedule on the GPU", toolkit.free_bytes())
        self._arrays = [self._device_array(buffer) for buffer in buffers]
        self._flags = [toolkit.upload(np.zeros(RECORD_WORDS, np.int64))] if self._program.can_fail else []
        self._arguments = [*self._arrays, *self._flags, *self._typed_scalars()]

    def compile_seconds(self) -> float:
        """numba compiles at a kernel's first launch, which so takes that much longer than a later one."""
        self._launched()
        delay = (self._module.first_launch_seconds or 0) - self._launched()
        return self._lowered.seconds + max(delay, 0)

    def _launched(self) -> float:
        seconds = toolkit.timed(self._launch, self._arguments)
        if self._module.first_launch_seconds is None:
            self._module.first_launch_seconds = seconds
        return seconds

    def _resident(self, buffer: Buffer) -> GpuArray | None:
        """An input that is on the GPU already, and aligned for any access that the kernel makes to it."""
        array = None if buffer.tensor is None else self._call.arrays.get(buffer.tensor)
        if buffer.role is not Role.INPUT or not isinstance(array, GpuArray) or 0 in array.shape:
            return None
        if buffer.tensor is not None and self._call.is_packed(buffer.tensor):
            return None
        copies = (x for kernel in self._program.kernels for x in find_statements(VectorCopy, kernel.body))
        widths = [copy.width for copy in copies if copy.source.buffer == buffer]
        return None if array.address % (max(widths, default=1) * buffer.dtype.itemsize) else array

    def _device_array(self, buffer: Buffer) -> Any:
        dtype = f"uint{8 * buffer.dtype.itemsize}" if buffer.dtype.is_narrow_float else buffer.dtype.value
        if resident := self._resident(buffer):
            borrowed = toolkit.borrow(resident.address, buffer.size, dtype, resident.owner, resident.device)
            return borrowed if buffer.updated_by is None else toolkit.duplicate(borrowed)
        if buffer.role is Role.INPUT and buffer.size:
            return toolkit.upload(_as_bits(self._call.flat_input(buffer)))
        return toolkit.allocate(buffer.size, dtype)

    def _finished(self) -> None:
        self._launched()
        for flag in self._flags:
            self._program.raise_if_failed(witness_in(toolkit.download(flag).tolist()))

    def run_on_gpu(self) -> Sequence[Array | GpuArray]:
        outputs = list(self._call.output_buffers(self._program))
        if any(is_shared or layout.strides is None or layout.packing for _, layout, is_shared in outputs):
            return self.run()  # which makes the copies and the empty arrays, and unpacks allocation domains
        self._finished()
        flat = [(self._arrays[place], layout) for place, layout, _ in outputs]
        return [GpuArray(toolkit.address(x), at.shape, at.strides or (), at.dtype, x) for x, at in flat]

    def run(self) -> list[Array]:
        self._finished()
        buffers = {k: self._program.buffers[k] for k, _, _ in self._call.output_buffers(self._program)}
        require_memory(
            sum(buffer.nbytes for buffer in buffers.values()), "Copying the outputs back from the GPU"
        )
        flat = {k: toolkit.download(self._arrays[k]) if b.size else np.empty(0) for k, b in buffers.items()}
        return self._call.outputs(self._program, flat)

    def seconds(self) -> float:
        """Between CUDA events, with the inputs resident and the L2 cache flushed."""
        for _ in range(_FLUSHES):
            toolkit.clear(_flush_buffer())
        return self._launched()


@cache
def _flush_buffer() -> Any:
    return toolkit.allocate(min(_CACHE_FLUSH_BYTES, toolkit.free_bytes() // 4), "uint8")


def _as_bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}") if DType(array.dtype.name).is_narrow_float else array
