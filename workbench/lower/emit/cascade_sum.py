"""Keeping a long serial reduction accurate, by adding up its terms in batches.

A float32 total stops growing at 2**24 ones, and drifts long before that. So the terms go into a subtotal,
which after each batch is added to the level above and starts again. A longer reduction has more levels.

    for i in range(16384):
        subtotal += x[i]
        if i % 128 == 127:
            total += subtotal
            subtotal = 0

The loops stay as the schedule made them. The first batch is the short one, so the last term ends a batch at
every level, and the total is complete within the last iteration.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, call, cast
from workbench.arith.simplify import simplify
from workbench.ir.domain import ParallelType
from workbench.ir.op import Reducer, TensorId
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Allocate, Body, Buffer, Cell, For, Store, guarded
from workbench.lower.names import Names
from workbench.lower.plan.allocation import loop_offset, loop_volume
from workbench.lower.plan.stage import Loop

_BATCH = 128
_LONGEST_CHAIN = 1024  # so many terms go straight into their total
_LONGEST_CHAIN_IN_A_TILE = 4096  # where totals fill the registers, as in a matmul, subtotals are expensive


def in_loops(loops: Sequence[Loop], body: Body) -> Body:
    for loop in reversed(loops):
        body = (For(loop.var, body, loop.parallel, loop.axes),) if body else ()
    return body


class Cascade:
    """The levels of subtotals below `totals`. A short or an exact reduction has none.

    `loops` are those around a term, from the first reduction loop inwards. Among them, `over_terms` go
    through the terms of one total, and `over_totals` through the totals. Subtotals are handed on inside
    `depth` of the loops, which is at least `least_depth`. One iteration at that depth is a turn.
    """

    def __init__(
        self,
        reducer: Reducer,
        totals: tuple[Cell, ...],
        tensor: TensorId,
        names: Names,
        loops: Sequence[Loop],
        over_terms: Container[Loop],
        over_totals: Sequence[Loop] = (),
        least_depth: int = 0,
    ) -> None:
        self._reducer, self._tensor, self._names, self._over_totals = reducer, tensor, names, over_totals

        def terms_inside(depth: int) -> int:
            return loop_volume([loop for loop in loops[depth:] if loop in over_terms])

        self.depth = max(least_depth, next(d for d in range(len(loops) + 1) if terms_inside(d) <= _BATCH))
        self._turns = [loop for loop in loops[: self.depth] if loop in over_terms]
        self._totals_in_a_turn = [loop for loop in loops[self.depth :] if loop in over_totals]
        is_tile = any(loop.parallel is ParallelType.UNROLL for loop in over_totals)
        is_long = terms_inside(0) > (_LONGEST_CHAIN_IN_A_TILE if is_tile else _LONGEST_CHAIN)
        self._periods = self._choose_periods(totals[0].dtype, terms_inside(self.depth)) if is_long else []
        self._levels = [*(tuple(map(self._subtotal, totals)) for _ in self._periods), totals]

    def _choose_periods(self, dtype: DType, terms_in_a_turn: int) -> list[int]:
        """For each level of subtotals, the number of turns after which it is handed on."""
        turns, periods = loop_volume(self._turns), list[int]()
        if self._reducer is Reducer.PROD:  # batches do not help a product, so it gets one subtotal in float64
            return [turns] if dtype is DType.FLOAT32 else []
        if dtype.is_float and self._reducer in (Reducer.SUM, Reducer.WELFORD):
            period = _BATCH >> (terms_in_a_turn - 1).bit_length()
            while period < turns:
                periods.append(period)
                period *= _BATCH
        return periods

    def _subtotal(self, total: Cell) -> Cell:
        like, size = total.buffer, loop_volume(self._over_totals)
        name = self._names.new(f"{like.label}_subtotal")
        dtype = DType.FLOAT64 if self._reducer is Reducer.PROD else like.dtype
        buffer = Buffer(name, dtype, size, Memory.LOCAL, tensor=like.tensor, label=like.label)
        return Cell(buffer, loop_offset(self._over_totals))

    def _clear(self, cells: tuple[Cell, ...]) -> Store:
        return Store(cells, self._reducer.identity([cell.dtype for cell in cells]), self._tensor)

    def _combine(self, cells: tuple[Cell, ...], values: Sequence[Expr]) -> Store:
        terms = [cast(value, cell.dtype) for cell, value in zip(cells, values, strict=True)]
        return Store(cells, self._reducer.combine(cells, terms), self._tensor)

    def start(self, test: Expr) -> Body:
        """Before the loops, in the threads that pass `test`."""
        subtotals = self._levels[:-1]
        allocations = (Allocate(cell.buffer) for cells in subtotals for cell in cells)
        return *allocations, *guarded(test, in_loops(self._over_totals, tuple(map(self._clear, subtotals))))

    def add(self, values: Sequence[Expr]) -> Body:
        """One term."""
        return (self._combine(self._levels[0], values),)

    def hand_on(self, test: Expr) -> Body:
        """After the terms of each turn, for the totals that pass `test`."""
        turn, count = loop_offset(self._turns), loop_volume(self._turns)
        body: Body = ()
        for level, period in reversed(list(enumerate(self._periods))):
            lower, upper = self._levels[level : level + 2]
            move = guarded(test, (self._combine(upper, lower), self._clear(lower)))
            is_due = simplify(call("eq", turn % period, (count - 1) % period))
            body = guarded(is_due, (*in_loops(self._totals_in_a_turn, move), *body))
        return body
