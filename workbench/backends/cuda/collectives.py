"""`AllReduce` as a GPU does it: shuffles within warps, and shared memory between them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import count

from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Expr, Var, call
from workbench.arith.simplify import simplify
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.binding import dense_strides
from workbench.lower.kernel_ir import (
    THREAD_TYPES,
    WARP,
    AllReduce,
    Barrier,
    Body,
    Buffer,
    Cell,
    For,
    If,
    Kernel,
    Launch,
    Statement,
    Store,
    transform,
)
from workbench.lower.plan.allocation import offset
from workbench.lower.queries import with_loops

_FEW = 8  # partial results, which are quicker to read than to halve again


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


def expand_collectives(kernel: Kernel) -> Kernel:
    """Replace each `AllReduce` with shuffles, and with exchanges through shared memory between warps.

    >>> print_nest(expand_collectives(parse_kernel('''
    ... tx in range(3)
    ... t = local float32[1]
    ... t[0] = sum over TIDx''')).body)
    t = local float32[1]
    exchange_float32_0[tx] = t[0]
    sync block
    t[0] = exchange_float32_0[0]
    for k0 in range(2):
      t[0] = t[0] + exchange_float32_0[k0 + 1]
    sync block
    """
    numbers = count() if _has_room_for_all(kernel) else None

    def expand(statement: Statement) -> Statement | Body:
        if not isinstance(statement, AllReduce):
            return statement
        return _Expansion(statement, kernel.launch).statements(next(numbers) if numbers else None)

    return replace(kernel, body=transform(kernel.body, expand))


def _has_room_for_all(kernel: Kernel) -> bool:
    """Whether each reduction can have slots of its own, so that none need wait until they have been read."""
    found = [(s, loops) for s, loops in with_loops(kernel.body) if isinstance(s, AllReduce)]
    return len(found) <= WARP and all(
        not loops and _Expansion(reduction, kernel.launch).is_in_warps for reduction, loops in found
    )


def _number(indices: list[Var]) -> Expr:
    return offset(indices, dense_strides([var.extent for var in indices]))


class _Expansion:
    def __init__(self, statement: AllReduce, launch: Launch) -> None:
        self._statement = statement
        self._launch = launch
        types = [p for p in reversed(THREAD_TYPES) if launch.var(p).extent > 1]
        inside = [launch.var(p) for p in types if p in statement.over]
        outside = [launch.var(p) for p in types if p not in statement.over]
        self._width = math.prod(var.extent for var in inside)
        self._rank, self._group = _number(inside), _number(outside)
        self.is_in_warps = (
            [*outside, *inside] == list(map(launch.var, types))
            and launch.threads % WARP == 0
            and (self._width % WARP == 0 or WARP % self._width == 0)
            and all(cell.dtype is not DType.BOOL for cell in statement.cells)
        )

    def statements(self, number: int | None) -> Body:
        """`number` numbers it among reductions that do not share slots."""
        return self._by_warps(number) if self.is_in_warps else self._by_tree()

    def _store(self, cells: tuple[Cell, ...], values: tuple[Expr, ...]) -> Store:
        return Store(cells, values, self._statement.tensor)

    def _add(self, cells: tuple[Cell, ...], others: tuple[Expr, ...]) -> Store:
        return self._store(cells, self._statement.reducer.combine(cells, others))

    def _slots(self, index: Expr) -> tuple[Cell, ...]:
        """Lowering counts these arrays towards the limit on shared memory."""
        dtypes, size = enumerate(cell.dtype for cell in self._statement.cells), self._launch.threads
        arrays = (Buffer(f"exchange_{dtype}_{place}", dtype, size, Memory.SHARED) for place, dtype in dtypes)
        return tuple(Cell(array, simplify(index)) for array in arrays)

    def _butterfly(self, lanes: int) -> Body:
        cells = self._statement.cells
        masks = (1 << bit for bit in reversed(range(lanes.bit_length() - 1)))
        return tuple(self._add(cells, tuple(Shuffle(c, mask, c.dtype) for c in cells)) for mask in masks)

    def _by_warps(self, number: int | None) -> Body:
        cells, warps = self._statement.cells, self._width // WARP
        if warps <= 1:
            return self._butterfly(self._width)
        first = self._group * warps + (number or 0) * (self._launch.threads // WARP)
        other, done = Var("k0", warps - 1), (Barrier(),) if number is None else ()
        gather: Body
        if warps.bit_count() == 1:
            gather = (self._store(cells, self._slots(first + self._rank % warps)), *self._butterfly(warps))
        else:
            add = self._add(cells, self._slots(first + other + 1))
            gather = (self._store(cells, self._slots(first)), For(other, (add,)))
        leave = self._store(self._slots(first + self._rank // WARP), cells)
        is_leader = simplify(call("eq", self._rank % WARP, 0))
        return (*self._butterfly(WARP), If(is_leader, (leave,)), Barrier(), *gather, *done)

    def _by_tree(self) -> Body:
        """Halve the partial results until few are left, which each thread then combines for itself."""
        cells, mine, left = self._statement.cells, self._of_rank(self._rank), self._width
        body: list[Statement] = [self._store(mine, cells), Barrier()]
        while left > _FEW:
            half = 1 << (left - 1).bit_length() - 1
            has_partner = simplify(self._rank + half < left)
            body += [If(has_partner, (self._add(mine, self._of_rank(self._rank + half)),)), Barrier()]
            left = half
        other = Var("k0", left - 1)
        rest = For(other, (self._add(cells, self._of_rank(other + 1)),))
        return (*body, self._store(cells, self._of_rank(ZERO)), rest, Barrier())

    def _of_rank(self, rank: Expr) -> tuple[Cell, ...]:
        """Neighbouring threads get neighbouring slots, and so different banks."""
        if ParallelType.TIDX in self._statement.over:
            return self._slots(self._group * self._width + rank)
        return self._slots(rank * (self._launch.threads // self._width) + self._group)
