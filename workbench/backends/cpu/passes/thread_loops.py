"""From what each thread runs to what a block runs: loops over the threads, with no syncs left.

The kernel is cut into regions, which are stretches that one thread can finish before the next starts. Each
region gets its own loops over the threads. A sync between two regions then holds without any waiting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from workbench.arith.expr import (
    ZERO,
    Call,
    Expr,
    Var,
    all_of,
    as_int,
    call,
    conjuncts,
    find,
    rewrite,
    substitute,
)
from workbench.backends.cpu.passes.vectorize import (
    LaneLayout,
    as_lanes,
    in_runs,
    interleaved,
    is_contiguous,
    replace_innermost,
    substituted,
    vectorize_loops,
)
from workbench.backends.cpu.queries import is_independent, is_index, stride
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import (
    Allocate,
    AllReduce,
    Body,
    Buffer,
    Cell,
    For,
    If,
    Launch,
    Statement,
    Store,
    find_statements,
    map_bodies,
    replace_outermost,
    rewrite_expressions,
    transform,
)
from workbench.lower.queries import accesses, allocated_in, buffers_in, synchronises, variables

_STREAMS = 8  # a processor prefetches about so many runs of addresses at once
_RUNS_IN_REGISTERS = 4


def add_thread_loops(body: Body, launch: Launch, layout: LaneLayout) -> Body:
    """Put loops over the block's threads around each region. Only Vectorize loops of the result have lanes.

    A local buffer that is live across regions gets a copy for each thread.

    >>> kernel = parse_kernel('''
    ... tx in range(8)
    ... t = local float32[1]
    ... t[0] = x[tx]
    ... sync block
    ... y[tx] = t[0]''')
    >>> layout = LaneLayout(kernel.launch.thread_vars[0], group=1, threads=8, widest=8)
    >>> print_nest(add_thread_loops(kernel.body, kernel.launch, layout))
    for tx.lane in range(8):  # Vectorize
      t[tx.lane] = x[tx.lane]
    for tx.lane in range(8):  # Vectorize
      y[tx.lane] = t[tx.lane]
    """
    return _ThreadLoops(body, launch, layout).body


class _ThreadLoops:
    def __init__(self, body: Body, launch: Launch, layout: LaneLayout) -> None:
        self._launch, self._layout = launch, layout
        self._axes = sorted(launch.thread_vars, key=lambda axis: axis != layout.axis)  # innermost first
        self._grouped: set[Buffer] = set()
        self._batches: set[Var] = set()
        if self._layout.axis:
            body = transform(replace_innermost(body, self._joins_threads, self._join_threads), self._batched)
        # A local buffer that outlives a region needs a copy for every thread, not only for every lane.
        self._live_across = set(self._find_live_across(body))
        self.body = tuple(self._run(body))

    def _joins_threads(self, loop: For) -> bool:
        fits = loop.var.extent == self._layout.group and not synchronises(loop)
        return fits and is_contiguous(loop) and is_independent(loop)

    def _join_threads(self, loop: For) -> Body:
        self._grouped |= {cell.buffer for cell, _ in accesses(loop.body) if stride(cell.index, loop.var) == 1}
        return (replace(loop, parallel=ParallelType.VECTORIZE),)

    def _group(self, buffer: Buffer) -> int:
        """How many of a thread's cells lie together, before the next thread's."""
        if self._layout.axis is None:
            return max(buffer.size, 1)
        return self._layout.group if buffer in self._grouped else 1

    def _steps(self, loop: For) -> set[int | None]:
        """How far the loop moves the accesses to global memory that the threads make side by side."""
        axis, group = self._layout.axis, self._layout.group
        if axis is None or axis.extent <= self._layout.threads or loop.is_vectorized:
            return set()
        cells = (cell for cell, _ in accesses(loop.body) if cell.buffer.memory is Memory.GLOBAL)
        return {stride(cell.index, loop.var) for cell in cells if stride(cell.index, axis) == group} - {0}

    def _is_one_stream(self, loop: For) -> bool:
        """Whether each step goes on where the last thread left off."""
        axis = self._layout.axis
        return axis is not None and axis.extent * self._layout.group in self._steps(loop)

    def _streams(self, loop: For) -> bool:
        """Whether the threads should take each step together, so as to go through global memory in order."""
        is_long = loop.var.extent > _STREAMS or loop.var in self._batches
        return self._is_one_stream(loop) or (is_long and bool(self._steps(loop)))

    def _batched(self, loop: Statement) -> Statement:
        """Where each step goes to another row, take a few at a time, to reload accumulators less."""
        if not isinstance(loop, For) or not self._streams(loop) or self._is_one_stream(loop):
            return loop
        if synchronises(loop) or any(map(self._streams, find_statements(For, loop.body))):
            return loop
        size = max(n for n in range(1, _STREAMS + 1) if loop.var.extent % n == 0)
        batch, step = Var(f"{loop.var.name}.batch", loop.var.extent // size), Var(loop.var.name, size)
        self._batches.add(batch)
        inner = substituted(loop.body, {loop.var: batch * size + step})
        return For(batch, (For(step, inner, ParallelType.UNROLL),))

    def _find_live_across(self, body: Body) -> Iterator[Buffer]:
        for piece in _regions(body, self._axes, self._streams):
            if isinstance(piece, _Region):
                yield from _not_allocated(piece.body, frozenset())
            elif isinstance(piece, For):
                yield from self._find_live_across(piece.body)
            elif isinstance(piece, If):
                yield from _not_allocated((If(piece.condition, ()),), frozenset())
                yield from self._find_live_across(piece.body)
                yield from self._find_live_across(piece.otherwise)
            else:
                yield from _not_allocated((piece,), frozenset())

    def _of_thread(self, expr: Expr) -> Expr:
        """A rule for `rewrite`: a cell of a buffer that outlives a region moves to the thread's copy."""
        if not isinstance(expr, Cell) or expr.buffer not in self._live_across:
            return expr
        x, y, z = self._axes
        thread = (z * y.extent + y) * x.extent + x
        return interleaved(expr, thread, self._launch.threads, self._group(expr.buffer))

    def _run(self, body: Body) -> Iterator[Statement]:
        for piece in _regions(body, self._axes, self._streams):
            if isinstance(piece, _Region):
                own = rewrite_expressions(self._without_live_allocations(piece.body), self._of_thread)
                yield from self._over_threads(_Region(own, piece.limits))
            elif isinstance(piece, AllReduce):
                for region in self._reduction(piece):
                    yield from self._over_threads(region)
            elif isinstance(piece, If):
                # All threads agree, so ask the first.
                asked = substitute(rewrite(piece.condition, self._of_thread), dict.fromkeys(self._axes, ZERO))
                yield If(asked, tuple(self._run(piece.body)), tuple(self._run(piece.otherwise)))
            elif isinstance(piece, For):
                yield For(piece.var, tuple(map(_with_totals_in_registers, self._run(piece.body))))

    def _without_live_allocations(self, body: Body) -> Body:
        kept = []
        for statement in body:
            if isinstance(statement, For) and not self._live_across.isdisjoint(allocated_in(statement.body)):
                statement = For(statement.var, statement.body)  # as lanes, its iterations would share it
            if not (isinstance(statement, Allocate) and statement.buffer in self._live_across):
                kept.append(map_bodies(statement, self._without_live_allocations))
        return tuple(kept)

    def _over_threads(self, region: _Region) -> Body:
        layout = self._layout
        axes = [Var(axis.name, region.limits.get(axis, axis.extent)) for axis in self._axes]
        narrowed: dict[Expr, Expr] = dict(zip(self._axes, axes, strict=True))
        body = substituted(region.body, narrowed) if region.limits else region.body
        if layout.axis is None:
            body = vectorize_loops(body, layout.widest)
        else:
            body = in_runs(axes.pop(0), body, layout.threads, self._as_lanes)
        for axis in axes:
            body = (For(axis, body),) if axis.extent > 1 else body
        return body

    def _as_lanes(self, lane: Var, body: Body) -> Body:
        """The loops that joined the threads are lanes too, with their own copies of what they allocate."""

        def is_joined(loop: For) -> bool:
            return loop.is_vectorized and loop.var != lane

        run = (as_lanes(lane, body, self._group),) if lane.extent > 1 else body
        return replace_outermost(run, is_joined, lambda loop: (as_lanes(loop.var, loop.body),))

    def _reduction(self, reduce: AllReduce) -> Iterator[_Region]:
        """Fold each axis onto its first thread, then hand the result to the rest."""
        cells = tuple(rewrite(cell, self._of_thread) for cell in reduce.cells)
        over = [axis for axis in reversed(self._axes) if axis in map(self._launch.var, reduce.over)]

        def store(values: tuple[Expr, ...]) -> Body:
            targets = tuple(cell for cell in cells if isinstance(cell, Cell))
            return (Store(targets, values, reduce.tensor),)

        def fold(axis: Var, distance: Expr | int) -> Body:
            others = [substitute(cell, {axis: axis + distance}) for cell in cells]
            return store(reduce.reducer.combine(cells, others))

        done: dict[Var, int] = {}
        for axis in over:
            left, kept = axis.extent, self._layout.threads if axis == self._layout.axis else 1
            if left > kept and left % kept == 0:
                step = Var("fold.step", left // kept - 1)
                yield _Region((For(step, fold(axis, (step + 1) * kept)),), {**done, axis: kept})
                left = kept
            while left > 1:
                yield _Region(fold(axis, left - left // 2), {**done, axis: left // 2})
                left -= left // 2
            done[axis] = 1
        yield _Region(store(tuple(substitute(cell, dict.fromkeys(over, ZERO)) for cell in cells)), {})


def _with_totals_in_registers(runs: Statement) -> Statement:
    """Within a serial loop, write out a few runs of threads that add to totals of their own."""
    if not isinstance(runs, For) or runs.var.extent > _RUNS_IN_REGISTERS:
        return runs
    own = allocated_in(runs.body)
    stores = find_statements(Store, runs.body)
    updated = (cell for store in stores for cell in store.cells if cell in find(Cell, *store.values))
    totals = (cell for cell in updated if cell.buffer.memory is Memory.LOCAL and cell.buffer not in own)
    is_total = any(runs.var in variables(cell.index) for cell in totals)
    return replace(runs, parallel=ParallelType.UNROLL) if is_total else runs


def _not_allocated(body: Body, allocated: frozenset[Buffer]) -> Iterator[Buffer]:
    """The local buffers that the body uses outside their lives within it."""
    for statement in body:
        if isinstance(statement, Allocate):
            allocated |= {statement.buffer}
            continue
        own = buffers_in((map_bodies(statement, lambda _: ()),))
        yield from (buffer for buffer in own if buffer.memory is Memory.LOCAL and buffer not in allocated)
        if isinstance(statement, For | If):
            yield from _not_allocated(statement.body, allocated)
        if isinstance(statement, If):
            yield from _not_allocated(statement.otherwise, allocated)


@dataclass(frozen=True, slots=True)
class _Region:
    """`body`, for the threads whose indices are below `limits`."""

    body: Body
    limits: Mapping[Var, int]


def _regions(body: Body, axes: list[Var], in_step: Callable[[For], bool]) -> Iterator[_Region | Statement]:
    """The regions, and between them the statements that the whole block runs together.

    Those are the ones with a sync inside, and the loops that are better run `in_step`.
    """
    region = _Region((), {})
    waiting: Body = ()
    for statement in _sink_predicates(_allocate_late(body), axes, in_step):
        if isinstance(statement, Allocate):
            waiting += (statement,)
            continue
        if synchronises(statement) or _has_loop(statement, in_step):
            yield from [region] if region.body else []
            yield statement
            region = _Region((), {})
        else:
            limits, rest = _as_limits(statement, axes)
            if limits != region.limits:
                yield from [region] if region.body else []
                region = _Region((), limits)
            region = _Region(region.body + waiting + rest, limits)
        waiting = ()
    yield from [region] if region.body else []


def _has_loop(statement: Statement, in_step: Callable[[For], bool]) -> bool:
    """Whether it is or holds such a loop, under conditions on indices at most."""
    if isinstance(statement, If):
        inside = statement.body + statement.otherwise
        return is_index(statement.condition) and any(_has_loop(inner, in_step) for inner in inside)
    return isinstance(statement, For) and (
        in_step(statement) or any(_has_loop(inner, in_step) for inner in statement.body)
    )


def _sink_predicates(body: Body, axes: list[Var], in_step: Callable[[For], bool]) -> Iterator[Statement]:
    """Move the conditions on threads into the loops that run in step."""

    def guarded(condition: Expr, inner: Body) -> Iterator[Statement]:
        for statement in _sink_predicates(_allocate_late(inner), axes, in_step):
            if _has_loop(statement, in_step):
                yield map_bodies(statement, lambda nested: tuple(guarded(condition, nested)))
            else:
                yield statement if isinstance(statement, Allocate) else If(condition, (statement,))

    for statement in body:
        if (
            isinstance(statement, If)
            and not variables(statement.condition).isdisjoint(axes)
            and not synchronises(statement)
            and _has_loop(statement, in_step)
        ):
            yield from guarded(statement.condition, statement.body)
            yield from guarded(call("not", statement.condition), statement.otherwise)
        else:
            yield statement


def _allocate_late(body: Body) -> Body:
    """Move each allocation down to its first use, so that it lands in the region that needs it."""
    result: list[Statement] = []
    waiting = {}
    for statement in body:
        if isinstance(statement, Allocate):
            waiting[statement.buffer] = statement
        else:
            used = buffers_in((statement,)) if waiting else {}
            result += [waiting.pop(buffer) for buffer in used if buffer in waiting]
            result.append(statement)
    return tuple(result)


def _as_limits(statement: Statement, axes: list[Var]) -> tuple[dict[Var, int], Body]:
    """Take `thread < n` and `thread == 0` out of a statement's predicate, to be the bounds of loops."""
    if isinstance(statement, For) and len(statement.body) == 1:
        limits, inner = _as_limits(statement.body[0], axes)
        return limits, (replace(statement, body=inner),)
    if not isinstance(statement, If) or statement.otherwise:
        return {}, (statement,)
    limits, rest = {}, []
    for part in conjuncts(statement.condition):
        axis = part.children[0] if isinstance(part, Call) and len(part.args) == 2 else None
        if isinstance(axis, Var) and axis in axes and (limit := _limit(part)) > 0:
            limits[axis] = min(limit, limits.get(axis, axis.extent))
        else:
            rest.append(part)
    return limits, (If(all_of(rest), statement.body),) if rest else statement.body


def _limit(part: Expr) -> int:
    assert isinstance(part, Call)
    number = as_int(part.args[1])
    if part.function == "lt" and number is not None:
        return number
    return int(part.function == "eq" and number == 0)
