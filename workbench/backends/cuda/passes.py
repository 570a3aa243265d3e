"""The CUDA back end's passes, which follow `GPU_PASSES` in `lower/pipeline.py`.

`cuda_program` runs those that change a program's buffers. The printer then runs `split_addresses` on each
kernel, and asks `fusable_sums` where it must forbid a fused multiply-add.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import count, repeat

from workbench.analysis.dataflow import reachable
from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Call, Expr, Var, call, walk
from workbench.arith.prover import is_static, variables_of
from workbench.arith.simplify import Linear, bounds, linear, simplify
from workbench.backends.cuda.pairs import pair_halves
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.binding import dense_strides, offset
from workbench.lower.passes.relocate import buffers_to_spill, in_global, move_to_global
from workbench.lower.queries import accesses, buffers_in, cells_in, terms_with, with_loops

_MOST_FRAME_BYTES = 3 * 1024  # for this an H100 reserves 0.8 GiB
_IN_REGISTERS = 32  # loops over so few elements are unrolled, so such a buffer needs no frame
_MOST_SLICE_BYTES = 1 << 29  # of all the threads of one launch together
_FEW = 8  # partial results, which are quicker to read than to halve again


def cuda_program(program: kir.Program) -> kir.Program:
    """The program as a GPU or the simulator runs it."""
    return (
        limit_stack_frames(program.without_promises())
        .map_kernels(expand_collectives)
        .map_kernels(pair_halves)
    )


def limit_stack_frames(program: kir.Program) -> kir.Program:
    """Move large local buffers to global memory. They become temporaries, after those that the program had.

    The driver reserves a stack frame for every thread that the card can hold, however few are launched:
    128 KiB each come to 24 GiB on an RTX 4090. A global buffer needs a slice only for each thread that runs.

    >>> kernel = parse_kernel('''
    ... tx in range(32)
    ... t = local float32[1024]
    ... t[5] = x[tx]''')
    >>> print_nest(limit_stack_frames(kir.Program((kernel,), ())).kernels[0].body)
    t[tx * 1024 + 5] = x[tx]
    """
    buffers = list(program.buffers)

    def limit(kernel: kir.Kernel) -> kir.Kernel | kir.Repeat:
        # Registers cannot be indexed by data, so even a small buffer needs a frame if it is gathered from.
        gathered = {cell.buffer for cell, _ in accesses(kernel.body) if cells_in(cell.index)}
        on_stack = [b for b in buffers_in(kernel.body) if b.size > _IN_REGISTERS or b in gathered]
        large = list(buffers_to_spill(_MOST_FRAME_BYTES, on_stack))
        if not large or not kernel.launch.threads:
            return kernel
        kernel, wave = _in_waves(kernel, sum(buffer.nbytes for buffer in large))
        buffers.extend(in_global(buffer, kernel.launch) for buffer in large)
        kernel = move_to_global(kernel, large)
        return kir.Repeat(wave, (kernel,)) if wave else kernel

    return replace(program.map_kernels(limit), buffers=tuple(buffers))


def _in_waves(kernel: kir.Kernel, thread_bytes: int) -> tuple[kir.Kernel, Var | None]:
    """Launch a large grid a part at a time, so that the parts can use the same slices."""
    whole, blocks = kernel.launch, max(_MOST_SLICE_BYTES // (kernel.launch.threads * thread_bytes), 1)
    if whole.blocks <= blocks:
        return kernel, None
    part, wave = replace(whole, grid=(blocks, 1, 1)), Var("wave", -(-whole.blocks // blocks))
    number = wave * blocks + part.var(ParallelType.BIDX)
    x, y, z = whole.block_vars
    indices = {x: number % x.extent, y: number // x.extent % y.extent, z: number // (x.extent * y.extent)}
    body = kir.guarded(simplify(number < whole.blocks), kir.substitute_in(kernel.body, indices))
    return kir.Kernel(kernel.name, part, body, (*kernel.counters, wave)), wave


@dataclass(frozen=True, slots=True)
class Shuffle(Expr):
    """`value` as the thread has it whose lane differs from this one's by the bits of `mask`."""

    value: Expr
    mask: int
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.value,)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Shuffle(children[0], self.mask, self.dtype)


def expand_collectives(kernel: kir.Kernel) -> kir.Kernel:
    """Replace each `AllReduce` with shuffles, and with exchanges through shared memory between warps.

    >>> print_nest(expand_collectives(parse_kernel('''
    ... tx in range(3)
    ... t = local float32[1]
    ... t[0] = sum over TIDx''')).body)
    t = local float32[1]
    exchange_float32_0[tx] = t[0]
    sync block
    t[0] = exchange_float32_0[0]
    for other in range(2):
      t[0] = t[0] + exchange_float32_0[other + 1]
    sync block
    """
    # Each reduction gets slots of its own if there is room, so that none need wait until they have been read.
    found = [(s, loops) for s, loops in with_loops(kernel.body) if isinstance(s, kir.AllReduce)]
    is_simple = all(not loops and _Expansion(each, kernel.launch).is_in_warps for each, loops in found)
    numbers = count() if is_simple and len(found) <= kir.WARP else repeat(None)

    def expand(statement: kir.Statement) -> kir.Statement | kir.Body:
        if not isinstance(statement, kir.AllReduce):
            return statement
        expansion = _Expansion(statement, kernel.launch)
        return expansion.by_warps(next(numbers)) if expansion.is_in_warps else expansion.by_tree()

    return replace(kernel, body=kir.transform(kernel.body, expand))


def _number(indices: list[Var]) -> Expr:
    return offset(indices, dense_strides([var.extent for var in indices]))


class _Expansion:
    """One `AllReduce`. The threads form groups of `_width` that reduce together, and have ranks in them."""

    def __init__(self, statement: kir.AllReduce, launch: kir.Launch) -> None:
        self._statement, self._launch = statement, launch
        types = [p for p in reversed(kir.THREAD_TYPES) if launch.var(p).extent > 1]
        inside = [launch.var(p) for p in types if p in statement.over]
        outside = [launch.var(p) for p in types if p not in statement.over]
        self._width = math.prod(var.extent for var in inside)
        self._rank, self._group = _number(inside), _number(outside)
        self.is_in_warps = (
            [*outside, *inside] == list(map(launch.var, types))
            and launch.threads % kir.WARP == 0
            and (self._width % kir.WARP == 0 or kir.WARP % self._width == 0)
            and all(cell.dtype is not DType.BOOL for cell in statement.cells)
        )

    def _store(self, cells: tuple[kir.Cell, ...], values: tuple[Expr, ...]) -> kir.Store:
        return kir.Store(cells, values, self._statement.tensor)

    def _add(self, cells: tuple[kir.Cell, ...], others: tuple[Expr, ...]) -> kir.Store:
        return self._store(cells, self._statement.reducer.combine(cells, others))

    def _slots(self, index: Expr) -> tuple[kir.Cell, ...]:
        """The cells through which threads exchange results. Lowering counts them as shared memory."""
        dtypes, size = enumerate(cell.dtype for cell in self._statement.cells), self._launch.threads
        arrays = (
            kir.Buffer(f"exchange_{dtype}_{place}", dtype, size, Memory.SHARED) for place, dtype in dtypes
        )
        return tuple(kir.Cell(array, simplify(index)) for array in arrays)

    def _butterfly(self, lanes: int) -> kir.Body:
        cells = self._statement.cells
        masks = (1 << bit for bit in reversed(range(lanes.bit_length() - 1)))
        return tuple(self._add(cells, tuple(Shuffle(c, mask, c.dtype) for c in cells)) for mask in masks)

    def by_warps(self, number: int | None) -> kir.Body:
        """Reduce within each warp, then between warps. A reduction with a `number` has slots of its own."""
        cells, warps = self._statement.cells, self._width // kir.WARP
        if warps <= 1:
            return self._butterfly(self._width)
        first = self._group * warps + (number or 0) * (self._launch.threads // kir.WARP)
        other, done = Var("other", warps - 1), (kir.Barrier(),) if number is None else ()
        gather: kir.Body
        if warps.bit_count() == 1:
            gather = (self._store(cells, self._slots(first + self._rank % warps)), *self._butterfly(warps))
        else:
            add = self._add(cells, self._slots(first + other + 1))
            gather = (self._store(cells, self._slots(first)), kir.For(other, (add,)))
        leave = self._store(self._slots(first + self._rank // kir.WARP), cells)
        is_leader = simplify(call("eq", self._rank % kir.WARP, 0))
        return (*self._butterfly(kir.WARP), kir.If(is_leader, (leave,)), kir.Barrier(), *gather, *done)

    def by_tree(self) -> kir.Body:
        """Halve the partial results until few are left, which each thread then combines for itself."""
        cells, mine, left = self._statement.cells, self._of_rank(self._rank), self._width
        body: list[kir.Statement] = [self._store(mine, cells), kir.Barrier()]
        while left > _FEW:
            half = 1 << (left - 1).bit_length() - 1
            has_partner = simplify(self._rank + half < left)
            body += [kir.If(has_partner, (self._add(mine, self._of_rank(self._rank + half)),)), kir.Barrier()]
            left = half
        other = Var("other", left - 1)
        rest = kir.For(other, (self._add(cells, self._of_rank(other + 1)),))
        return (*body, self._store(cells, self._of_rank(ZERO)), rest, kir.Barrier())

    def _of_rank(self, rank: Expr) -> tuple[kir.Cell, ...]:
        """Neighbouring threads get neighbouring slots, and so different banks."""
        if ParallelType.TIDX in self._statement.over:
            return self._slots(self._group * self._width + rank)
        return self._slots(rank * (self._launch.threads // self._width) + self._group)


def split_addresses(body: kir.Body) -> tuple[kir.Body, set[Expr]]:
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
        if not isinstance(expr, kir.Cell) or not is_static(expr.index):
            return expr
        whole = linear(expr.index)
        loops = [var for var in variables_of(expr.index) if var.name not in kir.LAUNCH_NAMES.values()]
        rest = terms_with(whole, loops)
        base = Linear((whole - rest).terms).expr()
        if rest.terms == whole.terms or not fits_32_bits(base):
            return expr
        bases.add(base)
        for atom, k in sorted(rest.terms.items(), key=lambda term: -abs(term[1])):
            term = atom if abs(k) == 1 else atom * abs(k)
            base = base + term if k > 0 else base - term
        if whole.constant:
            base = base + whole.constant if whole.constant > 0 else base - -whole.constant
        return replace(expr, index=base, element=None)

    return kir.rewrite_expressions(body, regroup), bases


def fits_32_bits(expr: Expr) -> bool:
    low, high = bounds(expr) if expr.dtype is DType.INT64 and is_static(expr) else (-1, 0)
    return low >= 0 and high < 2**32


def fusable_sums(body: kir.Body) -> set[Expr]:
    """The additions and subtractions with an operand that may be a product, except a reduction's own.

    The compiler could fuse those with the product, and so round differently from the other back ends. Fused,
    `x * s - max(x * s)` is the rounding error of the product instead of 0. For a row that is masked with the
    lowest float32, that error is about 1e30, and its softmax is NaN.

    >>> [store] = parse_nest("y[0] = (x[0] * x[1] - x[2]) + x[3]")
    >>> fusable_sums((store,)) == {store.values[0].args[0]}
    True
    """
    stores = kir.find_statements(kir.Store, body)
    writes = [(cell.buffer, value) for s in stores for cell, value in zip(s.cells, s.values, strict=True)]
    writes += [(s.target.buffer, s.source) for s in kir.find_statements(kir.VectorCopy, body)]
    holders: set[kir.Buffer] = set()  # the compiler sees through registers, and often through memory
    while found := {b for b, value in writes if b not in holders and _may_be_product(value, holders)}:
        holders |= found
    parts = walk(*(expr for statement in kir.statements(body) for expr in kir.expressions(statement)))
    sums = (x for x in parts if isinstance(x, Call) and x.function in ("add", "sub") and x.dtype.is_float)
    fusable: set[Expr] = {x for x in sums if any(_may_be_product(arg, holders) for arg in x.args)}
    return fusable.difference(*(store.running_sums for store in stores))


def _may_be_product(value: Expr, holders: set[kir.Buffer]) -> bool:
    """A library function counts as a product, since many end with a multiplication."""
    parts = [expr for expr in reachable([value], _passed_on) if expr.dtype.is_float and not _passed_on(expr)]
    is_held = any(isinstance(expr, kir.Cell) and expr.buffer in holders for expr in parts)
    return is_held or any(isinstance(expr, Call) and expr.function not in ("add", "sub") for expr in parts)


def _passed_on(expr: Expr) -> tuple[Expr, ...]:
    """The operands of a float operation that may hand one of them on with no rounding."""
    is_copy = isinstance(expr, Call) and expr.function in ("neg", "abs", "min", "max", "where", "cast")
    return expr.children if is_copy and expr.dtype.is_float else ()
