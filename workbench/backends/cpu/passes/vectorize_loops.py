"""Choosing the loops that become lanes, in code whose threads do not."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from workbench.arith.expr import Var
from workbench.backends.cpu.passes.lanes import as_lanes, has_lanes, in_runs, is_contiguous, replace_innermost
from workbench.backends.cpu.queries import is_independent, stride
from workbench.ir.domain import ParallelType
from workbench.lower.kernel_ir import Body, For, If, find_statements, replace_outermost
from workbench.lower.queries import accesses, allocated_in

_FEWEST_LANES = 4
_TILE = 8
_MOST_PRIVATE_CELLS = 256


def vectorize_loops(body: Body, widest: int) -> Body:
    """Turn independent loops that step through memory into runs of at most `widest` vector lanes.

    >>> print_nest(vectorize_loops(parse_nest('''
    ... for i in range(20):
    ...   y[i] = x[i]'''), widest=8))
    for i.run in range(2):
      for i.lane in range(8):  # Vectorize
        y[i.run * 8 + i.lane] = x[i.run * 8 + i.lane]
    for i.lane in range(4):  # Vectorize
      y[i.lane + 16] = x[i.lane + 16]
    """
    pairs = {loop.var for loop in find_statements(For, body) if _is_pair(loop)}
    passed_over = set(_inside_better_loops(body, pairs))

    def suits(loop: For) -> bool:
        if loop.var in pairs:
            return _is_pair(loop)
        return loop.var not in passed_over and _pays(loop) and is_independent(loop)

    def change(loop: For) -> Body:
        if loop.var in pairs:
            return _as_tiles(loop)
        return in_runs(loop.var, _with_short_loops_unrolled(loop.body), _width(loop, widest), _as_run)

    return replace_innermost(body, suits, change)


def _as_run(lane: Var, body: Body) -> Body:
    return (as_lanes(lane, body),) if lane.extent > 1 else body


def _with_short_loops_unrolled(body: Body) -> Body:
    def is_short(loop: For) -> bool:
        return loop.var.extent <= _TILE and not _loops_in(loop)

    return replace_outermost(body, is_short, lambda loop: (replace(loop, parallel=ParallelType.UNROLL),))


def _is_pair(outer: For) -> bool:
    """Whether it and the loops in it should be lanes together: those are very short, or they transpose."""
    inner = _loops_in(outer)
    if outer.var.extent < _TILE or not inner or any(map(_loops_in, inner)):
        return False
    own = allocated_in(outer.body)

    def gains(loop: For) -> bool:
        cells = (cell for cell, _ in accesses(loop.body) if cell.buffer not in own)
        steps = {(stride(cell.index, outer.var), stride(cell.index, loop.var)) for cell in cells}
        if loop.var.extent < _TILE:
            return (loop.var.extent, 1) in steps
        return any(across == 1 and abs(along or 0) >= _TILE for across, along in steps) and _pays(loop)

    fits = sum(buffer.size for buffer in own) <= _MOST_PRIVATE_CELLS
    return fits and all(map(gains, inner)) and all(map(is_independent, (outer, *inner)))


def _as_tiles(outer: For) -> Body:
    """Each lane of the outer loop keeps its cells of a row together, as they are in a vector."""
    rows = replace_innermost(outer.body, lambda _: True, lambda x: in_runs(x.var, x.body, _TILE, _as_run))

    def as_run(lane: Var, body: Body) -> Body:
        return (as_lanes(lane, body, lambda buffer: buffer.size),) if lane.extent > 1 else body

    return in_runs(outer.var, rows, _TILE, as_run)


def _loops_in(loop: For) -> list[For]:
    return find_statements(For, loop.body)


def _pays(loop: For) -> bool:
    return loop.is_vectorized or (loop.var.extent >= _FEWEST_LANES and is_contiguous(loop))


def _width(loop: For, widest: int) -> int:
    """Fewer lanes where each has several values in hand, which should fit in the registers."""
    short = [inner.var.extent for inner in _loops_in(loop) if inner.var.extent <= _TILE]
    kept = max([1, *short, *(buffer.size for buffer in allocated_in(loop.body))])
    return widest // (1 if kept <= 2 else 2 if kept <= 6 else 4)


def _inside_better_loops(body: Body, pairs: set[Var]) -> Iterator[Var]:
    """The inner loops of pairs, and those that only step through the scratch space of a better loop."""
    for statement in body:
        if isinstance(statement, If):
            yield from _inside_better_loops(statement.body + statement.otherwise, pairs)
        elif isinstance(statement, For):
            inner = _loops_in(statement)
            if statement.var in pairs or (inner and _is_better(statement, inner)):
                yield from (loop.var for loop in inner)
            else:
                yield from _inside_better_loops(statement.body, pairs)


def _is_better(loop: For, inner: list[For]) -> bool:
    own = allocated_in(loop.body)
    return (
        loop.var.extent >= 2 * _FEWEST_LANES
        and sum(buffer.size for buffer in own) <= _MOST_PRIVATE_CELLS
        and not has_lanes(loop.body)
        and is_contiguous(loop, own)
        and not any(_pays(other) and is_contiguous(other, own) and is_independent(other) for other in inner)
        and is_independent(loop)
    )
