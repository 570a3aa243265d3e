"""The CUDA back end's list of passes, which follows `GPU_PASSES` in `lower/pipeline.py`."""

from __future__ import annotations

from dataclasses import replace

from workbench.arith.expr import Expr, Var
from workbench.arith.prover import is_static
from workbench.arith.simplify import Linear, linear, simplify
from workbench.backends.cuda.collectives import expand_collectives
from workbench.backends.cuda.printer import fits_32_bits
from workbench.ir.domain import ParallelType
from workbench.lower.kernel_ir import (
    LAUNCH_NAMES,
    Body,
    Buffer,
    Cell,
    Kernel,
    Program,
    Repeat,
    guarded,
    rewrite_expressions,
    substitute_in,
)
from workbench.lower.passes.relocate import buffers_to_spill, in_global, move_to_global
from workbench.lower.queries import accesses, buffers_in, cells_in, variables

_MOST_FRAME_BYTES = 3 * 1024  # for this an H100 reserves 0.8 GiB
_IN_REGISTERS = 32  # loops over so few elements are unrolled, so such a buffer needs no frame
_MOST_SLICE_BYTES = 1 << 29  # of all the threads of one launch together


def cuda_program(program: Program) -> Program:
    """The program as a GPU or the simulator runs it. Printing a kernel then applies `split_addresses`."""
    program = program.without_promises()
    program = limit_stack_frames(program)
    return program.map_kernels(expand_collectives)


def limit_stack_frames(program: Program) -> Program:
    """Move large local buffers to global memory. They become temporaries, after those that the program had.

    The driver reserves a stack frame for every thread that the card can hold, however few are launched:
    128 KiB each come to 24 GiB on an RTX 4090. A global buffer needs a slice only for each thread that runs.

    >>> kernel = parse_kernel('''
    ... tx in range(32)
    ... t = local float32[1024]
    ... t[5] = x[tx]''')
    >>> print_nest(limit_stack_frames(Program((kernel,), ())).kernels[0].body)
    t[tx * 1024 + 5] = x[tx]
    """
    buffers = list(program.buffers)

    def limit(kernel: Kernel) -> Kernel | Repeat:
        large = list(buffers_to_spill(_MOST_FRAME_BYTES, _on_the_stack(kernel.body)))
        if not large or not kernel.launch.threads:
            return kernel
        kernel, wave = _in_waves(kernel, large)
        buffers.extend(in_global(buffer, kernel.launch) for buffer in large)
        kernel = move_to_global(kernel, large)
        return Repeat(wave, (kernel,)) if wave else kernel

    return replace(program.map_kernels(limit), buffers=tuple(buffers))


def _on_the_stack(body: Body) -> list[Buffer]:
    """Registers cannot be indexed by data, so even a small buffer needs a frame if it is gathered from."""
    gathered = {cell.buffer for cell, _ in accesses(body) if cells_in(cell.index)}
    return [buffer for buffer in buffers_in(body) if buffer.size > _IN_REGISTERS or buffer in gathered]


def _in_waves(kernel: Kernel, large: list[Buffer]) -> tuple[Kernel, Var | None]:
    """Launch a large grid a part at a time, so that the parts can use the same slices."""
    whole = kernel.launch
    blocks = max(_MOST_SLICE_BYTES // (whole.threads * sum(buffer.nbytes for buffer in large)), 1)
    if whole.blocks <= blocks:
        return kernel, None
    part, wave = replace(whole, grid=(blocks, 1, 1)), Var("wave", -(-whole.blocks // blocks))
    number = wave * blocks + part.var(ParallelType.BIDX)
    x, y, z = whole.block_vars
    indices = {x: number % x.extent, y: number // x.extent % y.extent, z: number // (x.extent * y.extent)}
    body = guarded(simplify(number < whole.blocks), substitute_in(kernel.body, indices))
    return Kernel(kernel.name, part, body, (*kernel.counters, wave)), wave


def split_addresses(body: Body) -> tuple[Body, set[Expr]]:
    """Write each index as a GPU addresses memory: a base in a register, plus a rest. Also return the bases.

    The base is all that stays the same for a thread, and only it is narrowed to 32 bits. Once a loop is
    unrolled, the rest is the instruction's own offset.

    >>> body, _ = split_addresses(parse_nest('''
    ... bx in range(8)
    ... tx in range(32)
    ... for i in range(4):
    ...   y[bx * 128 + i * 32 + tx] = 0.0'''))
    >>> print_nest(body)
    for i in range(4):
      y[bx * 128 + tx + i * 32] = 0.0
    """
    bases: set[Expr] = set()

    def regroup(expr: Expr) -> Expr:
        if not isinstance(expr, Cell) or not is_static(expr.index):
            return expr
        whole = linear(expr.index)
        invariant = Linear({atom: k for atom, k in whole.terms.items() if _is_thread_invariant(atom)})
        base, rest = invariant.expr(), whole - invariant
        if not invariant.terms or not fits_32_bits(base):
            return expr
        bases.add(base)
        for atom, k in sorted(rest.terms.items(), key=lambda term: -abs(term[1])):
            term = atom if abs(k) == 1 else atom * abs(k)
            base = base + term if k > 0 else base - term
        if rest.constant:
            base = base + rest.constant if rest.constant > 0 else base - -rest.constant
        return Cell(expr.buffer, base)

    return rewrite_expressions(body, regroup), bases


def _is_thread_invariant(atom: Expr) -> bool:
    return all(var.name in LAUNCH_NAMES.values() for var in variables(atom))
