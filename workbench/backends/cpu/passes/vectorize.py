"""Choosing the vector lanes of a kernel, and making a loop of independent iterations into runs of them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain

from workbench.arith.expr import Expr, Var
from workbench.arith.simplify import simplify
from workbench.backends.cpu.queries import is_independent, is_index, stride
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import (
    Allocate,
    Body,
    Buffer,
    Cell,
    For,
    If,
    Statement,
    find_statements,
    map_bodies,
    replace_outermost,
    rewrite_expressions,
    transform,
)
from workbench.lower.queries import accesses, allocated_in, buffers_in, synchronises, variables

_IN_REGISTERS = 256  # a buffer of so many cells may be kept in registers


def substituted(body: Body, values: Mapping[Expr, Expr]) -> Body:
    """With other expressions for some variables, and the indices and predicates simplified again."""

    def rule(expr: Expr) -> Expr:
        if isinstance(expr, Cell):
            return Cell(expr.buffer, simplify(expr.index))
        return values.get(expr, expr)

    def simplified(statement: Statement) -> Statement:
        if isinstance(statement, If) and is_index(statement.condition):
            return replace(statement, condition=simplify(statement.condition))
        return statement

    return transform(rewrite_expressions(body, rule), simplified)


def widened(buffer: Buffer, copies: int, group: int) -> Buffer:
    return replace(buffer, size=-(-buffer.size // group) * group * copies)


def interleaved(cell: Cell, copy: Expr, copies: int, group: int) -> Cell:
    """The cell in one of its buffer's copies, which take turns in memory, `group` cells at a time."""
    index = (cell.index // group * copies + copy) * group + cell.index % group
    return Cell(widened(cell.buffer, copies, group), simplify(index))


def as_lanes(lane: Var, body: Body, group_of: Callable[[Buffer], int] = lambda _: 1) -> For:
    """A Vectorize loop, in which each lane has its own copy of the local buffers that the body allocates."""
    private = allocated_in(body)

    def rule(expr: Expr) -> Expr:
        if isinstance(expr, Cell) and expr.buffer in private:
            return interleaved(expr, lane, lane.extent, group_of(expr.buffer))
        return expr

    def reallocated(statement: Statement) -> Statement:
        if isinstance(statement, Allocate) and statement.buffer in private:
            return Allocate(widened(statement.buffer, lane.extent, group_of(statement.buffer)))
        return statement

    inner = transform(rewrite_expressions(body, rule), reallocated) if private else body
    return For(lane, inner, ParallelType.VECTORIZE)


def in_runs(var: Var, body: Body, widest: int, as_run: Callable[[Var, Body], Body]) -> Body:
    """Split a loop into runs of lanes, and shorter ones for what is left over.

    `as_run` gets the variable of the lanes in a run, and the body in its terms.
    """
    width = _power_of_two(widest)
    run, lane = Var(f"{var.name}.run", var.extent // width), Var(f"{var.name}.lane", width)
    whole = as_run(lane, substituted(body, {var: simplify(run * width + lane)})) if run.extent else ()
    result: Body = (For(run, whole),) if run.extent > 1 else whole
    done = run.extent * width
    while rest := var.extent - done:
        # LLVM takes apart a vector of an odd width, if it stays in registers around a loop.
        last = Var(lane.name, _power_of_two(rest) if _keeps_registers(body) else rest)
        result += as_run(last, substituted(body, {var: simplify(done + last)}))
        done += last.extent
    return result


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1


def _keeps_registers(body: Body) -> bool:
    lasting = (b for b in buffers_in(body).keys() - allocated_in(body) if b.memory is Memory.LOCAL)
    return bool(find_statements(For, body)) or any(buffer.size <= _IN_REGISTERS for buffer in lasting)


def is_contiguous(loop: For, ignored: Collection[Buffer] = ()) -> bool:
    """Whether the loop steps through some buffer a cell at a time."""
    cells = (cell for cell, _ in accesses(loop.body) if cell.buffer not in ignored)
    return any(stride(cell.index, loop.var) in (1, -1) for cell in cells)


def has_lanes(body: Body) -> bool:
    return any(loop.is_vectorized for loop in find_statements(For, body))


def replace_innermost(body: Body, suits: Callable[[For], bool], change: Callable[[For], Body]) -> Body:
    """Change the innermost loops that suit. No other loop stays a Vectorize loop."""

    def visit(statement: Statement) -> Body:
        result = map_bodies(statement, lambda inner: replace_innermost(inner, suits, change))
        if not isinstance(result, For) or not isinstance(statement, For):
            return (result,)
        if not has_lanes(result.body) and suits(statement):
            return change(result)
        return (replace(result, parallel=ParallelType.UNROLL) if result.is_vectorized else result,)

    return tuple(chain.from_iterable(map(visit, body)))


_WIDEST_GROUP = 16
_REGISTERS = 4  # so many vectors in flight hide the latency of a chain of arithmetic


@dataclass(frozen=True, slots=True)
class LaneLayout:
    """The lanes are up to `threads` steps of the thread index `axis`, times the steps of loops of `group`.

    Without an axis, threads take turns and each vectorises its own loops.
    """

    axis: Var | None
    group: int
    threads: int
    widest: int

    def may_be_lanes(self, loop: For) -> bool:
        return self.axis is None or loop.var.extent == self.group


def choose_lanes(body: Body, axes: list[Var], register_lanes: int) -> LaneLayout:
    """Each access votes, once for each cell it reaches, for the lanes that would make it contiguous.

    Here each thread takes 4 neighbouring cells, so a vector holds that loop for several threads:

    >>> kernel = parse_kernel('''
    ... tx in range(64)
    ... for i in range(4):
    ...   y[tx * 4 + i] = 0.0''')
    >>> layout = choose_lanes(kernel.body, kernel.launch.thread_vars, register_lanes=8)
    >>> layout.axis.name, layout.threads, layout.group
    ('tx', 8, 4)
    """
    widest = _REGISTERS * register_lanes
    axes = [axis for axis in axes if axis.extent > 1]
    votes: Counter[tuple[Var | None, int]] = Counter()
    for cell, loops in accesses(body) if axes else ():
        if cell.buffer.memory is not Memory.LOCAL and (lanes := _preferred_lanes(cell, loops, axes)):
            moved_by = variables(cell.index).intersection([*axes, *(loop.var for loop in loops)])
            votes[lanes] += math.prod(var.extent for var in moved_by)
    if not votes:
        return LaneLayout(max(axes, key=lambda axis: axis.extent, default=None), 1, register_lanes, widest)
    [((axis, group), _)] = votes.most_common(1)
    return LaneLayout(axis, group, max(widest // group, min(register_lanes, 2 * widest // group)), widest)


def _preferred_lanes(cell: Cell, loops: tuple[For, ...], axes: list[Var]) -> tuple[Var | None, int] | None:
    along = [loop for loop in loops if stride(cell.index, loop.var) in (1, -1)]
    groups = [1] + [loop.var.extent for loop in along if loop.var.extent <= _WIDEST_GROUP]
    for axis in axes:
        step = abs(stride(cell.index, axis) or 0)
        if step in groups and step * axis.extent >= 4:
            return axis, step
    is_spread = any(stride(cell.index, axis) != 0 for axis in axes)
    free = (loop for loop in along if loop.var.extent >= 8 and not synchronises(loop))
    return (None, 1) if is_spread and any(map(is_independent, free)) else None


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
