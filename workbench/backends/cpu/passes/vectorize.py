"""Vectorization: choosing the vector lanes of a kernel, and strip-mining loops into runs of those lanes.

The lanes are the threads of a block, where those touch neighbouring cells. Otherwise each thread vectorizes
loops of its own. Either way the result is a Vectorize loop whose iterations are independent, since each has
a private copy of the local buffers.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Expr, Var, find
from workbench.arith.prover import variables_of
from workbench.arith.simplify import simplify
from workbench.backends.cpu.passes.canonicalize import substituted
from workbench.backends.cpu.queries import is_independent, is_index, stride
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.queries import accesses, allocated_in, buffers_in, synchronises

_IN_REGISTERS = 256  # buffers of so many cells may be kept in registers
_INTERLEAVE = 4  # so many vectors in flight hide the latency of a chain of arithmetic
_FEWEST_LANES, _TILE, _WIDEST_GROUP = 4, 8, 16


@dataclass(frozen=True, slots=True)
class LaneLayout:
    """The lanes are up to `threads` steps of the thread index `axis`, times the steps of loops of `group`.

    Without an axis, threads take turns and each vectorizes its own loops.
    """

    axis: Var | None
    group: int
    threads: int
    widest: int

    def may_be_lanes(self, loop: kir.For) -> bool:
        return self.axis is None or loop.var.extent == self.group


def choose_lanes(body: kir.Body, axes: list[Var], register_lanes: int) -> LaneLayout:
    """Choose which thread index, if any, becomes the lanes of vectors.

    Each access votes, once for each cell that it reaches, for the lanes that would make it contiguous.
    Here each thread takes 4 neighbouring cells, so a vector holds that loop for several threads:

    >>> kernel = parse_kernel('''
    ... tx in range(64)
    ... for i in range(4):
    ...   y[tx * 4 + i] = 0.0''')
    >>> layout = choose_lanes(kernel.body, kernel.launch.thread_vars, register_lanes=8)
    >>> layout.axis.name, layout.threads, layout.group
    ('tx', 8, 4)
    """
    widest = _INTERLEAVE * register_lanes
    axes = [axis for axis in axes if axis.extent > 1]
    votes: Counter[tuple[Var | None, int]] = Counter()
    for cell, loops in accesses(body) if axes else ():
        if cell.buffer.memory is not Memory.LOCAL and (lanes := _preferred_lanes(cell, loops, axes)):
            moved_by = variables_of(cell.index).intersection([*axes, *(loop.var for loop in loops)])
            votes[lanes] += math.prod(var.extent for var in moved_by)
    if not votes:
        return LaneLayout(max(axes, key=lambda axis: axis.extent, default=None), 1, register_lanes, widest)
    [((axis, group), _)] = votes.most_common(1)
    return LaneLayout(axis, group, max(widest // group, min(register_lanes, 2 * widest // group)), widest)


def _preferred_lanes(
    cell: kir.Cell, loops: tuple[kir.For, ...], axes: list[Var]
) -> tuple[Var | None, int] | None:
    """The axis and the group of the `LaneLayout` that this access votes for, if any."""
    along = [loop for loop in loops if stride(cell.index, loop.var) in (1, -1)]
    groups = [1] + [loop.var.extent for loop in along if loop.var.extent <= _WIDEST_GROUP]
    for axis in axes:
        step = abs(stride(cell.index, axis) or 0)
        if step in groups and step * axis.extent >= 4:
            return axis, step
    is_spread = any(stride(cell.index, axis) != 0 for axis in axes)
    free = (loop for loop in along if loop.var.extent >= 8 and not synchronises(loop))
    return (None, 1) if is_spread and any(map(is_independent, free)) else None


def vectorize_loops(body: kir.Body, widest: int) -> kir.Body:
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
    body = kir.transform(body, _collapsed)
    loops = kir.find_statements(kir.For, body)
    pairs = {loop.var for loop in loops if _is_pair(loop)}
    outer = (loop for loop in loops if loop.var in pairs or _is_better_than_inner_loops(loop))
    passed_over = {inner.var for loop in outer for inner in _loops_in(loop)}

    def suits(loop: kir.For) -> bool:
        if loop.var in pairs:
            return _is_pair(loop)
        return loop.var not in passed_over and _is_profitable(loop) and is_independent(loop)

    def change(loop: kir.For) -> kir.Body:
        if loop.var in pairs:
            return _as_tiles(loop)
        inner = kir.replace_outermost(
            loop.body, lambda x: x.var.extent <= _TILE and not _loops_in(x), _unrolled
        )
        return strip_mine(loop.var, inner, _width(loop, widest))

    return kir.transform(replace_innermost(body, suits, change), _interleaved)


def _collapsed(outer: kir.Statement) -> kir.Statement:
    """Make one loop of a loop and the short one in it, if they go through memory as one.

    Its vectors then need not have an odd width such as 24, which LLVM takes apart at each branch.

    >>> [pixels] = parse_nest('''
    ... for i in range(100):
    ...   for c in range(3):
    ...     if i < 90:
    ...       y[i * 3 + c] = x[i * 3 + c + 30]''')
    >>> print_nest([_collapsed(pixels)])
    for i in range(300):
      if i < 270:
        y[i] = x[i + 30]
    """
    match outer:
        case kir.For(var, (kir.For(short, body) as inner,)) if 1 < short.extent < _TILE <= var.extent:
            if outer.parallel is not ParallelType.SERIAL or _loops_in(inner) or not is_contiguous(inner):
                return outer
            both = Var(var.name, var.extent * short.extent)
            body = substituted(body, {var: both // short.extent, short: both % short.extent})
            body = kir.rewrite_expressions(
                body, lambda x: simplify(x) if x.dtype is DType.BOOL and is_index(x) else x
            )
            calls = find(Call, *(x for each in kir.statements(body) for x in kir.expressions(each)))
            if not any(x.function in ("floordiv", "mod") and both in variables_of(x) for x in calls):
                return kir.For(both, body)
    return outer


def _interleaved(loop: kir.Statement) -> kir.Statement | kir.Body:
    """Join a short loop to the lanes inside it, if it fills the gaps between their cells of global memory.

    >>> [loop] = parse_nest('''
    ... for c in range(3):
    ...   for i in range(8):  # Vectorize
    ...     y[i * 3 + c] = x[c * 8 + i]''')
    >>> print_nest(_interleaved(loop))
    for c in range(3):  # Vectorize
      for i in range(8):  # Vectorize
        y[i * 3 + c] = x[c * 8 + i]
    """
    match loop:
        case kir.For(var, (kir.For() as run,)) if var.extent < _TILE and not loop.is_vectorized:
            cells = (cell for cell, _ in accesses(run.body) if cell.buffer.memory is Memory.GLOBAL)
            fills_gaps = any(
                (stride(x.index, var), stride(x.index, run.var)) == (1, var.extent) for x in cells
            )
            if run.is_vectorized and not _loops_in(run) and fills_gaps and is_independent(loop):
                return as_lanes(var, loop.body, group_of=lambda buffer: buffer.size)
    return loop


def _is_pair(outer: kir.For) -> bool:
    """Whether it and the loops in it should be lanes together: those are very short, or they transpose."""
    inner = _loops_in(outer)
    if outer.var.extent < _TILE or not inner or any(map(_loops_in, inner)):
        return False
    own = allocated_in(outer.body)

    def gains(loop: kir.For) -> bool:
        cells = (cell for cell, _ in accesses(loop.body) if cell.buffer not in own)
        steps = {(stride(cell.index, outer.var), stride(cell.index, loop.var)) for cell in cells}
        if loop.var.extent < _TILE:
            return (loop.var.extent, 1) in steps
        transposes = any(across == 1 and abs(along or 0) >= _TILE for across, along in steps)
        return transposes and _is_profitable(loop)

    fits = sum(buffer.size for buffer in own) <= _IN_REGISTERS
    return fits and all(map(gains, inner)) and all(map(is_independent, (outer, *inner)))


def _as_tiles(outer: kir.For) -> kir.Body:
    """Vectorize both loops of a pair. Each outer lane keeps its cells of a row together."""
    rows = replace_innermost(outer.body, lambda _: True, lambda loop: strip_mine(loop.var, loop.body, _TILE))
    return strip_mine(outer.var, rows, _TILE, partial(as_lanes, group_of=lambda buffer: buffer.size))


def _loops_in(loop: kir.For) -> list[kir.For]:
    return kir.find_statements(kir.For, loop.body)


def _is_profitable(loop: kir.For) -> bool:
    return loop.is_vectorized or (loop.var.extent >= _FEWEST_LANES and is_contiguous(loop))


def _width(loop: kir.For, widest: int) -> int:
    """Take fewer lanes where each has several values in hand, so that those fit in the registers."""
    short = [inner.var.extent for inner in _loops_in(loop) if inner.var.extent <= _TILE]
    kept = max([1, *short, *(buffer.size for buffer in allocated_in(loop.body))])
    return widest // (1 if kept <= 2 else 2 if kept <= 6 else 4)


def _is_better_than_inner_loops(loop: kir.For) -> bool:
    """Whether to vectorize this outer loop, since the loops in it only step through its scratch space."""
    own, inner = allocated_in(loop.body), _loops_in(loop)
    return (
        bool(inner)
        and loop.var.extent >= 2 * _FEWEST_LANES
        and sum(buffer.size for buffer in own) <= _IN_REGISTERS
        and not _has_lanes(loop)
        and is_contiguous(loop, own)
        and not any(
            _is_profitable(other) and is_contiguous(other, own) and is_independent(other) for other in inner
        )
        and is_independent(loop)
    )


def privatize(groups: Mapping[kir.Buffer, int], copy: Expr, copies: int, expr: Expr) -> Expr:
    """A rule for `rewrite` that moves each cell of the buffers in `groups` to one of so many copies.

    The copies are interleaved in one larger buffer, where they take turns by the buffer's group of cells.
    """
    if not isinstance(expr, kir.Cell) or not (group := groups.get(expr.buffer)):
        return expr
    index = (expr.index // group * copies + copy) * group + expr.index % group
    return kir.Cell(_widened(expr.buffer, copies, group), simplify(index))


def _widened(buffer: kir.Buffer, copies: int, group: int) -> kir.Buffer:
    return replace(buffer, size=-(-buffer.size // group) * group * copies)


def as_lanes(lane: Var, body: kir.Body, group_of: Callable[[kir.Buffer], int] = lambda _: 1) -> kir.Body:
    """Make a Vectorize loop, whose lanes each have a copy of the local buffers that the body allocates."""
    if lane.extent == 1:
        return body
    if groups := {buffer: group_of(buffer) for buffer in allocated_in(body)}:
        new = {buffer: _widened(buffer, lane.extent, group) for buffer, group in groups.items()}
        body = kir.rewrite_expressions(body, partial(privatize, groups, lane, lane.extent))
        body = kir.transform(
            body, lambda s: kir.Allocate(new.get(s.buffer, s.buffer)) if isinstance(s, kir.Allocate) else s
        )
    return (kir.For(lane, body, ParallelType.VECTORIZE),)


def strip_mine(
    var: Var, body: kir.Body, widest: int, as_run: Callable[[Var, kir.Body], kir.Body] = as_lanes
) -> kir.Body:
    """Split a loop into runs of at most `widest` lanes, and shorter runs for what is left over.

    `as_run` gets the variable of the lanes in a run, and the body in its terms.
    """
    width = _power_of_two(widest)
    run, lane = Var(f"{var.name}.run", var.extent // width), Var(f"{var.name}.lane", width)
    whole = as_run(lane, substituted(body, {var: simplify(run * width + lane)})) if run.extent else ()
    result: kir.Body = (kir.For(run, whole),) if run.extent > 1 else whole
    done = run.extent * width
    while rest := var.extent - done:
        # LLVM takes apart a vector of an odd width, if it stays in registers around a loop.
        last = Var(lane.name, _power_of_two(rest) if _keeps_registers(body) else rest)
        result += as_run(last, substituted(body, {var: simplify(done + last)}))
        done += last.extent
    return result


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1


def _keeps_registers(body: kir.Body) -> bool:
    lasting = (b for b in buffers_in(body).keys() - allocated_in(body) if b.memory is Memory.LOCAL)
    return bool(kir.find_statements(kir.For, body)) or any(buffer.size <= _IN_REGISTERS for buffer in lasting)


def is_contiguous(loop: kir.For, ignored: Collection[kir.Buffer] = ()) -> bool:
    """Whether the loop steps through some buffer a cell at a time."""
    cells = (cell for cell, _ in accesses(loop.body) if cell.buffer not in ignored)
    return any(stride(cell.index, loop.var) in (1, -1) for cell in cells)


def replace_innermost(
    body: kir.Body, suits: Callable[[kir.For], bool], change: Callable[[kir.For], kir.Body]
) -> kir.Body:
    """Change the innermost loops that suit. No other loop stays a Vectorize loop."""

    def visit(statement: kir.Statement) -> kir.Body:
        if not isinstance(statement, kir.For):
            return (kir.map_bodies(statement, partial(replace_innermost, suits=suits, change=change)),)
        loop = replace(statement, body=replace_innermost(statement.body, suits, change))
        if not _has_lanes(loop) and suits(statement):
            return change(loop)
        return _unrolled(loop) if loop.is_vectorized else (loop,)

    return tuple(new for statement in body for new in visit(statement))


def _unrolled(loop: kir.For) -> kir.Body:
    return (replace(loop, parallel=ParallelType.UNROLL),)


def _has_lanes(loop: kir.For) -> bool:
    return any(inner.is_vectorized for inner in _loops_in(loop))
