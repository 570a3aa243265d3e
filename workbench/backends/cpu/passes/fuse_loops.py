"""Loop fusion, and array contraction of the buffers between the fused loops.

A GPU schedule loads a batch, then computes it, then stores it, to have many loads in flight. A processor does
better to take each element from load to store, so that reading, arithmetic and writing overlap.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from workbench.arith.expr import ZERO, Expr, substitute
from workbench.arith.simplify import bounds, simplify
from workbench.backends.cpu.passes.canonicalize import substituted
from workbench.backends.cpu.queries import Ownership, is_independent, ownership
from workbench.ir.domain import ParallelType
from workbench.lower import kernel_ir as kir
from workbench.lower.queries import accesses, buffers_in, buffers_written, loop_variables, synchronises


def fuse_loops(body: kir.Body, may_be_lanes: Callable[[kir.For], bool]) -> kir.Body:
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
    fused = _contracted(tuple(_fused(body, may_be_lanes)))
    return tuple(
        kir.map_bodies(statement, lambda inner: fuse_loops(inner, may_be_lanes)) for statement in fused
    )


class _FusedLoop:
    """A loop that later ones are fused into. It remembers what it touches, so each is analysed only once."""

    def __init__(self, first: kir.For, keeps_lanes: bool) -> None:
        self.loop = first
        self._owners, self._written = ownership(first), buffers_written(first.body)
        self._freedom = _freedom(first) if keeps_lanes else None

    def _conflicts(self, body: kir.Body) -> Iterator[kir.Buffer]:
        """The buffers through which the body and this loop may depend on each other."""
        written = buffers_written(body)
        return (b for b in buffers_in(body) if b in self._written or (b in written and b in self._owners))

    def commutes_with(self, statement: kir.Statement) -> bool:
        """Whether a statement that follows the loop may move before it."""
        if isinstance(statement, kir.Allocate):
            return statement.buffer not in self._owners
        is_movable = not isinstance(statement, kir.For) and not synchronises(statement)
        return is_movable and not any(self._conflicts((statement,)))

    def fuse(self, loop: kir.For) -> bool:
        """Append the body of the loop that follows, and return whether that was legal."""
        var = self.loop.var
        if loop.var.extent != var.extent or synchronises(loop) or var in loop_variables(loop.body):
            return False
        if self._freedom not in (None, _freedom(loop)):
            return False
        renamed = kir.For(var, substituted(loop.body, {loop.var: var}))
        owners = ownership(renamed)
        common: Ownership = {b: own if self._owners.get(b, own) == own else None for b, own in owners.items()}
        if any(common[buffer] is None for buffer in self._conflicts(renamed.body)):
            return False
        self._owners |= common
        self._written |= buffers_written(renamed.body)
        parallel = loop.parallel if loop.parallel is self.loop.parallel else ParallelType.SERIAL
        self.loop = replace(self.loop, body=self.loop.body + renamed.body, parallel=parallel)
        return True


def _freedom(loop: kir.For) -> tuple[bool, bool]:
    """Whether it is independent, and whether that shows without its being a Vectorize loop."""
    return is_independent(loop), is_independent(replace(loop, parallel=ParallelType.SERIAL))


def _fused(body: kir.Body, may_be_lanes: Callable[[kir.For], bool]) -> Iterator[kir.Statement]:
    fused: _FusedLoop | None = None
    for statement in body:
        if fused and isinstance(statement, kir.For) and fused.fuse(statement):
            continue
        if fused and not fused.commutes_with(statement):
            yield fused.loop
            fused = None
        if isinstance(statement, kir.For) and not synchronises(statement):
            fused = _FusedLoop(statement, may_be_lanes(statement))
        else:
            yield statement
    if fused:
        yield fused.loop


def _contracted(body: kir.Body) -> kir.Body:
    """Array contraction: allocate inside a loop what only passes values on within one of its iterations."""
    allocated = {statement.buffer for statement in body if isinstance(statement, kir.Allocate)}
    users = Counter(buffer for statement in body for buffer in buffers_in((statement,))) if allocated else {}
    candidates = {buffer for buffer in allocated if users.get(buffer) == 1}
    result: list[kir.Statement] = []
    for statement in body:
        if isinstance(statement, kir.For) and candidates and (new := _shrunk(statement, candidates)):
            result = [s for s in result if not (isinstance(s, kir.Allocate) and s.buffer in new)]
            inner = kir.rewrite_expressions(statement.body, partial(_in_first_iteration, statement, new))
            statement = replace(statement, body=(*map(kir.Allocate, new.values()), *inner))
        result.append(statement)
    return tuple(result)


def _in_first_iteration(loop: kir.For, new: Mapping[kir.Buffer, kir.Buffer], expr: Expr) -> Expr:
    """A rule for `rewrite` that moves a cell to its new buffer, at its index in the first iteration."""
    if isinstance(expr, kir.Cell) and expr.buffer in new:
        return kir.Cell(new[expr.buffer], simplify(substitute(expr.index, {loop.var: ZERO})))
    return expr


def _shrunk(loop: kir.For, candidates: set[kir.Buffer]) -> dict[kir.Buffer, kir.Buffer]:
    """The candidates in which each iteration has cells of its own, cut down to the cells of the first."""
    sizes = {buffer: 0.0 for buffer, own in ownership(loop).items() if own and buffer in candidates}
    for cell, _ in accesses(loop.body):
        if cell.buffer in sizes:
            low, high = bounds(simplify(substitute(cell.index, {loop.var: ZERO})))
            sizes[cell.buffer] = max(sizes[cell.buffer], high + 1 if low >= 0 else float("inf"))
    return {buffer: replace(buffer, size=int(size)) for buffer, size in sizes.items() if size <= buffer.size}
