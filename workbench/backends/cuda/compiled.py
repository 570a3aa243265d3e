"""What the CUDA tool chain makes of a program. None of it needs a GPU."""

from dataclasses import asdict, replace
from functools import cached_property, lru_cache
from typing import Any

from workbench.backends.cuda import source, toolkit
from workbench.backends.cuda.passes import cuda_program
from workbench.backends.cuda.prelude import with_prelude
from workbench.backends.cuda.printer import type_name
from workbench.diagnostics import Kind, refusal
from workbench.ir.limits import refusing_deep_recursion
from workbench.lower.kernel_ir import WARP, AsyncWait, Buffer, Kernel, Program, find_statements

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

    def __init__(self, program: Program) -> None:
        self.program = cuda_program(program)
        self.source = with_prelude(source.kernels_text(self.program))

    @cached_property
    def namespace(self) -> dict[str, Any]:
        return toolkit.load_module(self.source)

    @cached_property
    def ptx(self) -> tuple[str, ...]:
        """The PTX of each kernel."""
        self.require_capability()
        return tuple(map(self._compile, self.program.kernels))

    def require_capability(self) -> None:
        """Refuse a GPU that lacks an instruction of the source."""
        waits = (x for kernel in self.program.kernels for x in find_statements(AsyncWait, kernel.body))
        if any(waits) and (capability := toolkit.capability()) < (8, 0):
            message = (
                "Asynchronous copies need compute capability 8.0, and this GPU has {}.{}. "
                'Use set_op_type("Set") on those tensors, or backend="cpu".'
            )
            raise refusal(Kind.CUDA_FAILED, message.format(*capability))

    def _compile(self, kernel: Kernel) -> str:
        types = [
            (type_name(p.dtype), isinstance(p, Buffer))
            for p in source.kernel_parameters(self.program, kernel)
        ]
        return toolkit.compile_to_ptx(self.namespace[kernel.name], types, source.launch_bounds(kernel))

    @cached_property
    def resources(self) -> list[dict[str, Any]]:
        """A row for each kernel, with what the assembler says that it uses."""
        return list(map(_resources, self.program.kernels, self.ptx))


def _resources(kernel: Kernel, ptx: str) -> dict[str, Any]:
    # The assembler misses dynamic shared memory, and for some GPUs counts the driver's own.
    used = replace(toolkit.assemble(ptx), shared_bytes=source.declared_shared_bytes(kernel))
    launch, capability = kernel.launch, toolkit.capability()
    row: dict[str, Any] = {"kernel": kernel.name, "architecture": "sm_{}{}".format(*capability)}
    row |= {"grid": launch.grid, "block": launch.block, **asdict(used)}
    return row | {"occupancy": occupancy(launch.threads, used, capability)}


@lru_cache(128)
@refusing_deep_recursion()
def cuda_module(program: Program) -> CudaModule:
    return CudaModule(program)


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
