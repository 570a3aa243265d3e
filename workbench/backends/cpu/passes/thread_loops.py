"""Thread loops: from what each thread runs to what a whole block runs, with no syncs left.

The kernel is split into regions, which are stretches that one thread can finish before the next starts. Each
region gets its own loops over the threads, so a sync between two regions holds without any waiting. This is
loop fission at barriers, as in MCUDA and in POCL's work-item loops.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from workbench.arith.expr import (
    TRUE,
    ZERO,
    Call,
    Const,
    Expr,
    Var,
    all_of,
    call,
    conjuncts,
    find,
    rewrite,
    substitute,
)
from workbench.arith.prover import variables_of
from workbench.backends.cpu.passes import vectorize
from workbench.backends.cpu.passes.canonicalize import substituted
from workbench.backends.cpu.queries import is_independent, is_index, stride, varies
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.queries import accesses, allocated_in, buffers_in, cells_in, synchronises

_STREAMS = 8  # a processor prefetches about so many runs of addresses at once
_RUNS_IN_REGISTERS = 4


def add_thread_loops(body: kir.Body, launch: kir.Launch, layout: vectorize.LaneLayout) -> kir.Body:
    """Put loops over the block's threads around each region. Only Vectorize loops of the result have lanes.

    A local buffer that is live across regions gets a copy for each thread.

    >>> kernel = parse_kernel('''
    ... tx in range(8)
    ... t = local float32[1]
    ... t[0] = x[tx]
    ... sync block
    ... y[tx] = t[0]''')
    >>> layout = vectorize.LaneLayout(kernel.launch.thread_vars[0], group=1, threads=8, widest=8)
    >>> print_nest(add_thread_loops(kernel.body, kernel.launch, layout))
    for tx.lane in range(8):  # Vectorize
      t[tx.lane] = x[tx.lane]
    for tx.lane in range(8):  # Vectorize
      y[tx.lane] = t[tx.lane]
    """
    return _ThreadLoops(body, launch, layout).body


@dataclass(frozen=True, slots=True)
class _Region(kir.If):
    """A body that the threads below `limits` run in turn. It is an `If` so that walkers see into it."""

    limits: Mapping[Var, int] = field(default_factory=dict)


class _ThreadLoops:
    """The pass, with what it learns of the kernel's loops and buffers. The result is `body`."""

    def __init__(self, body: kir.Body, launch: kir.Launch, layout: vectorize.LaneLayout) -> None:
        self._launch, self._layout = launch, layout
        self._axes = x, y, z = sorted(launch.thread_vars, key=lambda var: var != layout.axis)  # inner first
        self._grouped: set[kir.Buffer] = set()
        self._batches: set[Var] = set()
        if layout.axis:
            body = kir.transform(
                vectorize.replace_innermost(body, self._joins_threads, self._join_threads), self._batched
            )
        body = self._split(body)
        # A local buffer that outlives a region needs a copy for every thread, not only for every lane.
        self._live = {buffer: self._group(buffer) for buffer in _live_in(body)}
        self._of_thread = partial(
            vectorize.privatize, self._live, (z * y.extent + y) * x.extent + x, launch.threads
        )
        self.body = tuple(self._run(body))

    def _joins_threads(self, loop: kir.For) -> bool:
        """Whether the loop's iterations become lanes beside the threads, as a thread's vector access does."""
        fits = loop.var.extent == self._layout.group and not synchronises(loop)
        return fits and vectorize.is_contiguous(loop) and is_independent(loop)

    def _join_threads(self, loop: kir.For) -> kir.Body:
        self._grouped |= {cell.buffer for cell, _ in accesses(loop.body) if stride(cell.index, loop.var) == 1}
        return (replace(loop, parallel=ParallelType.VECTORIZE),)

    def _group(self, buffer: kir.Buffer) -> int:
        """How many of a thread's cells lie together, before the next thread's."""
        if self._layout.axis is None:
            return max(buffer.size, 1)
        return self._layout.group if buffer in self._grouped else 1

    def _steps(self, loop: kir.For) -> set[int | None]:
        """How far the loop moves the accesses to global memory that the threads make side by side."""
        axis, group = self._layout.axis, self._layout.group
        if axis is None or axis.extent <= self._layout.threads or loop.is_vectorized:
            return set()
        cells = (cell for cell, _ in accesses(loop.body) if cell.buffer.memory is Memory.GLOBAL)
        return {stride(cell.index, loop.var) for cell in cells if stride(cell.index, axis) == group} - {0}

    def _is_one_stream(self, loop: kir.For) -> bool:
        """Whether each step goes on where the last thread left off."""
        axis = self._layout.axis
        return axis is not None and axis.extent * self._layout.group in self._steps(loop)

    def _streams(self, loop: kir.For) -> bool:
        """Whether the threads should take each step together, so as to go through global memory in order."""
        is_long = loop.var.extent > _STREAMS or loop.var in self._batches
        return self._is_one_stream(loop) or (is_long and bool(self._steps(loop)))

    def _batched(self, loop: kir.Statement) -> kir.Statement:
        """Where each step goes to another row, take a few at a time, to reload accumulators less."""
        if not isinstance(loop, kir.For) or not self._streams(loop) or self._is_one_stream(loop):
            return loop
        if synchronises(loop) or any(map(self._streams, kir.find_statements(kir.For, loop.body))):
            return loop
        size = max(n for n in range(1, _STREAMS + 1) if loop.var.extent % n == 0)
        batch, step = Var(f"{loop.var.name}.batch", loop.var.extent // size), Var(loop.var.name, size)
        self._batches.add(batch)
        inner = substituted(loop.body, {loop.var: batch * size + step})
        return kir.For(batch, (kir.For(step, inner, ParallelType.UNROLL),))

    def _has_streaming_loop(self, statement: kir.Statement) -> bool:
        """Whether it is or holds a loop that `_streams`, under conditions on indices at most."""
        if isinstance(statement, kir.If):
            inside = statement.body + statement.otherwise
            return is_index(statement.condition) and any(map(self._has_streaming_loop, inside))
        if isinstance(statement, kir.For):
            return self._streams(statement) or any(map(self._has_streaming_loop, statement.body))
        return False

    def _sink_predicates(self, body: kir.Body) -> Iterator[kir.Statement]:
        """Move the conditions on threads into the streaming loops, which all threads must enter."""
        for each in _sink_allocations(body):
            must_sink = isinstance(each, kir.If) and self._has_streaming_loop(each) and not synchronises(each)
            if isinstance(each, kir.If) and varies(each.condition, self._axes) and must_sink:
                yield from self._predicated(each.condition, each.body)
                yield from self._predicated(call("not", each.condition), each.otherwise)
            else:
                yield each

    def _predicated(self, condition: Expr, body: kir.Body) -> Iterator[kir.Statement]:
        for statement in self._sink_predicates(body):
            if self._has_streaming_loop(statement):
                yield kir.map_bodies(statement, lambda inner: tuple(self._predicated(condition, inner)))
            else:
                yield statement if isinstance(statement, kir.Allocate) else kir.If(condition, (statement,))

    def _split(self, body: kir.Body) -> kir.Body:
        """Group the statements into regions, but for those with a sync or a streaming loop inside."""
        pieces: list[kir.Statement] = []
        allocations: kir.Body = ()
        for statement in self._sink_predicates(body):
            if isinstance(statement, kir.Allocate):
                allocations += (statement,)
                continue
            if synchronises(statement) or self._has_streaming_loop(statement):
                pieces.append(kir.map_bodies(statement, self._split))
            else:
                limits, rest = _as_limits(statement, self._axes)
                if pieces and isinstance(last := pieces[-1], _Region) and last.limits == limits:
                    pieces[-1] = replace(last, body=last.body + allocations + rest)
                else:
                    pieces.append(_Region(TRUE, allocations + rest, limits=limits))
            allocations = ()
        return tuple(pieces)

    def _run(self, body: kir.Body) -> Iterator[kir.Statement]:
        """Put loops over the threads around each region. A barrier needs no code."""
        for piece in body:
            match piece:
                case _Region(_, inner):
                    own = kir.rewrite_expressions(self._without_live_allocations(inner), self._of_thread)
                    yield from self._over_threads(own, piece.limits) if own else ()
                case kir.AllReduce():
                    yield from self._all_reduce(piece)
                case kir.If(condition, inner, otherwise):  # all threads agree, so ask the first
                    asked = substitute(rewrite(condition, self._of_thread), dict.fromkeys(self._axes, ZERO))
                    yield kir.If(asked, tuple(self._run(inner)), tuple(self._run(otherwise)))
                case kir.For(var, inner):
                    yield kir.For(var, tuple(map(_with_totals_in_registers, self._run(inner))))

    def _without_live_allocations(self, body: kir.Body) -> kir.Body:
        kept = []
        for statement in body:
            if isinstance(statement, kir.For) and self._live.keys() & allocated_in(statement.body):
                statement = kir.For(statement.var, statement.body)  # as lanes, its iterations would share it
            if not (isinstance(statement, kir.Allocate) and statement.buffer in self._live):
                kept.append(kir.map_bodies(statement, self._without_live_allocations))
        return tuple(kept)

    def _over_threads(self, body: kir.Body, limits: Mapping[Var, int]) -> kir.Body:
        """Run a region for each thread below the limits: in vector lanes along the layout's axis."""
        layout = self._layout
        axes = [Var(axis.name, limits.get(axis, axis.extent)) for axis in self._axes]
        body = substituted(body, dict(zip(self._axes, axes, strict=True))) if limits else body
        if layout.axis is None:
            body = vectorize.vectorize_loops(body, layout.widest)
        else:
            body = vectorize.strip_mine(axes.pop(0), body, layout.threads, self._as_lanes)
        for axis in axes:
            body = (kir.For(axis, body),) if axis.extent > 1 else body
        return body

    def _as_lanes(self, lane: Var, body: kir.Body) -> kir.Body:
        """The loops that joined the threads are lanes too, with their own copies of what they allocate."""
        run = vectorize.as_lanes(lane, body, self._group)
        return kir.replace_outermost(
            run, lambda x: x.is_vectorized and x.var != lane, lambda x: vectorize.as_lanes(x.var, x.body)
        )

    def _all_reduce(self, reduce: kir.AllReduce) -> Iterator[kir.Statement]:
        """Fold each axis onto its first thread, then hand the result to the rest."""
        cells = tuple(x for cell in reduce.cells if isinstance(x := rewrite(cell, self._of_thread), kir.Cell))
        over = [axis for axis in reversed(self._axes) if axis in map(self._launch.var, reduce.over)]

        def fold(axis: Var, distance: Expr | int) -> kir.Body:
            others = [substitute(cell, {axis: axis + distance}) for cell in cells]
            return (kir.Store(cells, reduce.reducer.combine(cells, others), reduce.tensor),)

        done: dict[Var, int] = {}
        for axis in over:
            left, kept = axis.extent, self._layout.threads if axis == self._layout.axis else 1
            if left > kept and left % kept == 0:
                step = Var("fold.step", left // kept - 1)
                serial = kir.For(step, fold(axis, (step + 1) * kept))
                yield from self._over_threads((serial,), done | {axis: kept})
                left = kept
            while left > 1:
                yield from self._over_threads(fold(axis, left - left // 2), done | {axis: left // 2})
                left -= left // 2
            done[axis] = 1
        totals = tuple(substitute(cell, dict.fromkeys(over, ZERO)) for cell in cells)
        yield from self._over_threads((kir.Store(cells, totals, reduce.tensor),), {})


def _with_totals_in_registers(runs: kir.Statement) -> kir.Statement:
    """Within a serial loop, unroll a few runs of threads that add to totals of their own."""
    if not isinstance(runs, kir.For) or runs.var.extent > _RUNS_IN_REGISTERS:
        return runs
    own = allocated_in(runs.body)
    stores = kir.find_statements(kir.Store, runs.body)
    updated = (cell for store in stores for cell in store.cells if cell in find(kir.Cell, *store.values))
    totals = (cell for cell in updated if cell.buffer.memory is Memory.LOCAL and cell.buffer not in own)
    is_total = any(runs.var in variables_of(cell.index) for cell in totals)
    return replace(runs, parallel=ParallelType.UNROLL) if is_total else runs


def _live_in(body: kir.Body) -> set[kir.Buffer]:
    """The local buffers that the body uses outside the lives that it allocates them for."""
    live: set[kir.Buffer] = set()
    for statement in reversed(body):
        live |= {cell.buffer for expr in kir.expressions(statement) for cell in cells_in(expr)}
        match statement:
            case kir.Allocate(buffer):
                live.discard(buffer)
            case kir.For(_, inner):
                live |= _live_in(inner)
            case kir.If(_, inner, otherwise):
                live |= _live_in(inner) | _live_in(otherwise)
    return {buffer for buffer in live if buffer.memory is Memory.LOCAL}


def _sink_allocations(body: kir.Body) -> Iterator[kir.Statement]:
    """Move each allocation down to its first use, so that it lands in the region that needs it."""
    waiting: dict[kir.Buffer, kir.Allocate] = {}
    for statement in body:
        if isinstance(statement, kir.Allocate):
            waiting[statement.buffer] = statement
        else:
            used = buffers_in((statement,)) if waiting else {}
            yield from (*(waiting.pop(buffer) for buffer in used if buffer in waiting), statement)


def _as_limits(statement: kir.Statement, axes: list[Var]) -> tuple[dict[Var, int], kir.Body]:
    """Take `thread < n` and `thread == 0` out of a statement's predicate, to be the bounds of loops."""
    if isinstance(statement, kir.For) and len(statement.body) == 1:
        limits, inner = _as_limits(statement.body[0], axes)
        return limits, (replace(statement, body=inner),)
    if not isinstance(statement, kir.If) or statement.otherwise:
        return {}, (statement,)
    limits, rest = {}, []
    for part in conjuncts(statement.condition):
        match part:
            case Call("lt", (Var() as axis, Const(int(limit)))) if axis in axes and limit > 0:
                limits[axis] = min(limit, limits.get(axis, axis.extent))
            case Call("eq", (Var() as axis, Const(0))) if axis in axes:
                limits[axis] = 1
            case _:
                rest.append(part)
    return limits, kir.guarded(all_of(rest), statement.body)
