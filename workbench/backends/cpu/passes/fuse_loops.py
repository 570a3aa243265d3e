"""Loop fusion, and array contraction of the buffers between the fused loops.

A GPU schedule loads a batch, then computes it, then stores it, to have many loads in flight. A processor does
better to take each element from load to store, so that reading, arithmetic and writing overlap.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench.arith.expr import ZERO, Expr, substitute
from workbench.arith.simplify import bounds, simplify
from workbench.backends.cpu.passes.vectorize import substituted
from workbench.backends.cpu.queries import Ownership, is_independent, ownership
from workbench.ir.domain import ParallelType
from workbench.lower.kernel_ir import (
    Allocate,
    Body,
    Buffer,
    Cell,
    For,
    Statement,
    map_bodies,
    rewrite_expressions,
)
from workbench.lower.queries import accesses, buffers_in, buffers_written, loop_variables, synchronises


def fuse_loops(body: Body, may_be_lanes: Callable[[For], bool]) -> Body:
    """Fuse consecutive loops of one extent, and shrink each buffer that only one iteration then needs.

    A loop that `may_be_lanes` is not fused with one that would keep it from that.

    >>> print_nest(fuse_loops(parse_nest('''
    ... t = local float32[4]
    ... for i in range(4):
    ...   t[i] = x[i]
    ... for j in range(4):
    ...   y[j] = exp(t[j])'''), may_be_lanes=lambda loop: True))
    for i in range(4):
      t = local float32[1]
      t[0] = x[i]
      y[i] = exp(t[0])
    """
    joined = _contracted(tuple(_joined(body, may_be_lanes)))
    return tuple(map_bodies(statement, lambda inner: fuse_loops(inner, may_be_lanes)) for statement in joined)


class _FusedLoop:
    """A loop that others are joining. It keeps what it touches, so that each join costs only its own size."""

    def __init__(self, first: For, keeps_lanes: bool) -> None:
        self._first, self._parallel, self._body = first, first.parallel, list(first.body)
        self._owners, self._written = ownership(first), buffers_written(first.body)
        self._freedom = _freedom(first) if keeps_lanes else None

    @property
    def loop(self) -> For:
        return replace(self._first, body=tuple(self._body), parallel=self._parallel)

    def _conflicts(self, body: Body) -> Iterator[Buffer]:
        """The buffers that make their order matter."""
        written = buffers_written(body)
        return (b for b in buffers_in(body) if b in self._written or (b in written and b in self._owners))

    def lets_past(self, statement: Statement) -> bool:
        if isinstance(statement, Allocate):
            return statement.buffer not in self._owners
        return not (
            isinstance(statement, For) or synchronises(statement) or any(self._conflicts((statement,)))
        )

    def join(self, loop: For) -> bool:
        var = self._first.var
        if loop.var.extent != var.extent or synchronises(loop):
            return False
        if var in loop_variables(loop.body):
            return False
        if self._freedom not in (None, _freedom(loop)):
            return False
        renamed = For(var, substituted(loop.body, {loop.var: var}))
        owners = ownership(renamed)
        common: Ownership = {b: own if self._owners.get(b, own) == own else None for b, own in owners.items()}
        if any(common[buffer] is None for buffer in self._conflicts(renamed.body)):
            return False
        self._owners |= common
        self._written |= buffers_written(renamed.body)
        self._body += renamed.body
        self._parallel = loop.parallel if loop.parallel is self._parallel else ParallelType.SERIAL
        return True


def _freedom(loop: For) -> tuple[bool, bool]:
    """Whether it is independent, and whether that shows without its being a Vectorize loop."""
    return is_independent(loop), is_independent(replace(loop, parallel=ParallelType.SERIAL))


def _joined(body: Body, may_be_lanes: Callable[[For], bool]) -> Iterator[Statement]:
    fused: _FusedLoop | None = None
    for statement in body:
        if fused and isinstance(statement, For) and fused.join(statement):
            continue
        if fused and not fused.lets_past(statement):
            yield fused.loop
            fused = None
        if isinstance(statement, For) and not synchronises(statement):
            fused = _FusedLoop(statement, may_be_lanes(statement))
        else:
            yield statement
    if fused:
        yield fused.loop


def _contracted(body: Body) -> Body:
    """Allocate inside a loop what only passes values on within one of its iterations."""
    allocated = {statement.buffer for statement in body if isinstance(statement, Allocate)}
    users = Counter(buffer for statement in body for buffer in buffers_in((statement,))) if allocated else {}
    candidates = {buffer for buffer in allocated if users.get(buffer) == 1}
    moved: set[Buffer] = set()
    result = []
    for statement in body:
        if isinstance(statement, For) and candidates and (smaller := _shrunk(statement, candidates)):
            statement = _owning(statement, smaller)
            moved |= smaller.keys()
        result.append(statement)
    return tuple(s for s in result if not (isinstance(s, Allocate) and s.buffer in moved))


def _first_index(cell: Cell, loop: For) -> Expr:
    return simplify(substitute(cell.index, {loop.var: ZERO}))


def _shrunk(loop: For, candidates: set[Buffer]) -> dict[Buffer, Buffer]:
    """Those of which each iteration has its own cells, cut down to the cells of the first."""
    sizes = {buffer: 0.0 for buffer, own in ownership(loop).items() if own and buffer in candidates}
    for cell, _ in accesses(loop.body):
        if cell.buffer in sizes:
            low, high = bounds(_first_index(cell, loop))
            sizes[cell.buffer] = max(sizes[cell.buffer], high + 1 if low >= 0 else float("inf"))
    return {buffer: replace(buffer, size=int(size)) for buffer, size in sizes.items() if size <= buffer.size}


def _owning(loop: For, smaller: dict[Buffer, Buffer]) -> For:
    def rule(expr: Expr) -> Expr:
        if isinstance(expr, Cell) and expr.buffer in smaller:
            return Cell(smaller[expr.buffer], _first_index(expr, loop))
        return expr

    return replace(loop, body=(*map(Allocate, smaller.values()), *rewrite_expressions(loop.body, rule)))
