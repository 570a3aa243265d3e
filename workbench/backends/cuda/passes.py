"""Keeping each kernel's stack frame small.

The driver reserves a frame for every thread that the card can hold, however few are launched: 128 KiB each
come to 24 GiB on an RTX 4090. So a large local buffer becomes a global one, with a slice for each thread run.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.arith.expr import Expr, Var, find, rewrite, substitute
from workbench.arith.prover import is_static
from workbench.arith.simplify import Linear, linear, simplify
from workbench.backends.cuda.printer import fits_32_bits
from workbench.ir.domain import ParallelType
from workbench.lower.kernel_ir import (
    BLOCK_TYPES,
    LAUNCH_NAMES,
    Body,
    Buffer,
    Cell,
    Kernel,
    Program,
    Repeat,
    guarded,
    map_expressions,
    read,
    statements,
)
from workbench.lower.passes.relocate import beyond, in_global, relocated, used_buffers

_MOST_FRAME_BYTES = 3 * 1024  # for this an H100 reserves 0.8 GiB
_IN_REGISTERS = 32  # loops over so few elements are unrolled, so such a buffer needs no frame
_MOST_SLICE_BYTES = 1 << 29  # of all the threads of one launch together


def with_small_frames(program: Program) -> Program:
    """The same program for a GPU. It has further temporaries, after those that it had."""
    buffers = list(program.buffers)

    def visit(item: Kernel | Repeat) -> Kernel | Repeat:
        if isinstance(item, Repeat):
            return replace(item, body=tuple(map(visit, item.body)))
        if (
            not (large := list(beyond(_MOST_FRAME_BYTES, _on_the_stack(item.body))))
            or not item.launch.threads
        ):
            return item
        kernel, wave = _in_waves(item, large)
        moved = {buffer: in_global(buffer, kernel.launch) for buffer in large}
        buffers.extend(moved.values())
        kernel = replace(kernel, body=relocated(kernel.body, moved, kernel.launch))
        return Repeat(wave, (kernel,)) if wave else kernel

    body = tuple(map(visit, program.body))
    return replace(program, body=body, buffers=tuple(buffers))


def _on_the_stack(body: Body) -> list[Buffer]:
    """Registers cannot be indexed by data, so even a small buffer needs a frame if it is gathered from."""
    gathered = {cell.buffer for s in statements(body) for cell in read(s) if find(Cell, cell.index)}
    return [buffer for buffer in used_buffers(body) if buffer.size > _IN_REGISTERS or buffer in gathered]


def _in_waves(kernel: Kernel, large: list[Buffer]) -> tuple[Kernel, Var | None]:
    """Launch a large grid a part at a time, so that the parts can use the same slices."""
    whole = kernel.launch
    blocks = max(_MOST_SLICE_BYTES // (whole.threads * sum(buffer.nbytes for buffer in large)), 1)
    if whole.blocks <= blocks:
        return kernel, None
    part, wave = replace(whole, grid=(blocks, 1, 1)), Var("wave", -(-whole.blocks // blocks))
    number = wave * blocks + part.var(ParallelType.BIDX)
    x, y, z = map(whole.var, BLOCK_TYPES)
    indices = {x: number % x.extent, y: number // x.extent % y.extent, z: number // (x.extent * y.extent)}
    body = map_expressions(kernel.body, lambda expr: substitute(expr, indices))
    return Kernel(
        kernel.name, part, guarded(simplify(number < whole.blocks), body), (*kernel.counters, wave)
    ), wave


_LAUNCH_NAMES = frozenset(LAUNCH_NAMES.values())


def with_bases(body: Body) -> tuple[Body, set[Expr]]:
    """Each index as `base + rest`, where the base is all that stays the same for a thread. And the bases.

    Only the base is narrowed to 32 bits. Once a loop is unrolled, the rest is the instruction's own offset.
    """
    bases: set[Expr] = set()

    def regroup(expr: Expr) -> Expr:
        if not isinstance(expr, Cell) or not is_static(expr.index):
            return expr
        whole = linear(expr.index)
        steady = Linear({atom: k for atom, k in whole.terms.items() if _is_steady(atom)})
        base, rest = steady.expr(), whole - steady
        if not steady.terms or not fits_32_bits(base):
            return expr
        bases.add(base)
        for atom, k in sorted(rest.terms.items(), key=lambda term: -abs(term[1])):
            term = atom if abs(k) == 1 else atom * abs(k)
            base = base + term if k > 0 else base - term
        if rest.constant:
            base = base + rest.constant if rest.constant > 0 else base - -rest.constant
        return Cell(expr.buffer, base)

    return map_expressions(body, lambda expr: rewrite(expr, regroup)), bases


def _is_steady(atom: Expr) -> bool:
    return all(var.name in _LAUNCH_NAMES for var in find(Var, atom))
