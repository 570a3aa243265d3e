"""What the CUDA tool chain makes of a program. None of it needs a GPU."""

from dataclasses import asdict, replace
from functools import cached_property, lru_cache
from typing import Any

from workbench.backends.cuda import source, toolkit
from workbench.backends.cuda.naming import Labels, labels_of
from workbench.backends.cuda.passes import cuda_program
from workbench.backends.cuda.prelude import imports_and_helpers
from workbench.backends.cuda.printer import type_name
from workbench.diagnostics import Kind, refusal
from workbench.ir.limits import refusing_deep_recursion
from workbench.ir.loop_names import LoopName
from workbench.lower.kernel_ir import WARP, AsyncWait, Buffer, Kernel, Program, find_statements
from workbench.lower.pipeline import Lowered
from workbench.lower.printer import Line, joined

# Of one multiprocessor, by compute capability: resident warps, resident blocks, and KiB of shared memory.
_MULTIPROCESSORS = {
    (7, 0): (64, 32, 96),
    (7, 5): (32, 16, 64),
    (8, 0): (64, 32, 164),
    (8, 6): (48, 16, 100),
    (8, 9): (48, 24, 100),
    (9, 0): (64, 32, 228),
    (12, 0): (48, 24, 100),
}
_REGISTERS_PER_QUARTER = 16384
_REGISTER_GRANULE = 256


class CudaModule:
    """A program as CUDA source, and what each later stage of the tool chain makes of it, on demand."""

    first_launch_seconds: float | None = None  # which include compiling it

    def __init__(self, program: Program, labels: Labels, target: toolkit.Capability | None = None) -> None:
        self.program, self._target = cuda_program(program), target
        self.kernels = source.write_kernels(self.program, labels)
        imports, helpers = imports_and_helpers(self.kernels.text)
        before, after = f"{imports}\n\n".split("\n"), f"\n{helpers}\n".split("\n")
        self.lines = [
            *map(Line, before if imports else ()),
            *self.kernels.lines,
            *map(Line, after if helpers else ()),
        ]
        self.source = joined(self.lines)

    @property
    def target(self) -> toolkit.Capability:
        """What it is compiled for: by default this machine's GPU, or an H100 if there is none."""
        return self._target or toolkit.capability()

    @cached_property
    def namespace(self) -> dict[str, Any]:
        namespace = toolkit.load_module(self.source)
        namespace["compute_capability"] = lambda: self.target  # the prelude's own would ask the driver
        return namespace

    @cached_property
    def linker_inputs(self) -> tuple[bytes, ...]:
        """The LTO IR of each kernel."""
        self.require_capability()
        return tuple(map(self._compile, self.program.kernels))

    @cached_property
    def ptx(self) -> tuple[str, ...]:
        """The PTX of each kernel, as it is once a launch has linked it."""
        return tuple(toolkit.linked_ptx(code, self.target) for code in self.linker_inputs)

    def require_capability(self) -> None:
        """Refuse a GPU that lacks an instruction of the source."""
        waits = (x for kernel in self.program.kernels for x in find_statements(AsyncWait, kernel.body))
        if any(waits) and self.target < (8, 0):
            message = (
                "Asynchronous copies need compute capability 8.0, and this GPU has {}.{}. "
                'Use set_op_type("Set") on those tensors, or backend="cpu".'
            )
            raise refusal(Kind.CUDA_FAILED, message.format(*self.target))

    def _compile(self, kernel: Kernel) -> bytes:
        types = [
            (type_name(p.dtype), isinstance(p, Buffer))
            for p in source.kernel_parameters(self.program, kernel)
        ]
        return toolkit.compile_for_linking(
            self.namespace[kernel.name], types, source.launch_bounds(kernel), self.target
        )

    @cached_property
    def resources(self) -> list[dict[str, Any]]:
        """A row for each kernel, with what the assembler says that it uses."""
        return [
            _resources(*each, self.target)
            for each in zip(self.program.kernels, self.linker_inputs, strict=True)
        ]


def _resources(kernel: Kernel, code: bytes, capability: toolkit.Capability) -> dict[str, Any]:
    # The assembler misses dynamic shared memory, and for some GPUs counts the driver's own.
    used = replace(toolkit.assemble(code, capability), shared_bytes=source.declared_shared_bytes(kernel))
    launch = kernel.launch
    row: dict[str, Any] = {"kernel": kernel.name, "architecture": "sm_{}{}".format(*capability)}
    row |= {"grid": launch.grid, "block": launch.block, **asdict(used)}
    return row | {"occupancy": occupancy(launch.threads, used, capability)}


def cuda_module(lowered: Lowered, loop_names: tuple[LoopName, ...] = ()) -> CudaModule:
    """`loop_names` are those of a pasted TVM or Halide text."""
    return _cached_module(lowered.program, labels_of(lowered.state, loop_names))


@lru_cache(128)
@refusing_deep_recursion()
def _cached_module(program: Program, labels: Labels) -> CudaModule:
    return CudaModule(program, labels)


def occupancy(threads: int, used: toolkit.Assembled, capability: tuple[int, int]) -> float:
    """The share of a multiprocessor's warps that can be resident."""
    nearest = max((known for known in _MULTIPROCESSORS if known <= capability), default=min(_MULTIPROCESSORS))
    most_warps, most_blocks, shared_kib = _MULTIPROCESSORS[nearest]
    warps = -(-threads // WARP)
    registers = -(-max(used.registers, 1) * WARP // _REGISTER_GRANULE) * _REGISTER_GRANULE
    reserved = 1024 if capability >= (8, 0) else 0  # the driver's own, in each block
    by_shared = shared_kib * 1024 // max(-(-used.shared_bytes // 128) * 128 + reserved, 1)
    by_registers = 4 * (_REGISTERS_PER_QUARTER // registers) // warps
    return min(most_blocks, most_warps // warps, by_registers, by_shared) * warps / most_warps
