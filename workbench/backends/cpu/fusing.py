"""Joining a thread's consecutive loops.

A GPU schedule loads a batch, then computes it, then stores it, to have many loads in flight. A processor does
better to take each element from load to store, so that reading, arithmetic and writing overlap.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from workbench.backends.cpu.facts import accesses, buffers_in, buffers_written, synchronises
from workbench.backends.cpu.lanes import is_independent, keeps_to_own_cells, rewritten, substituted
from workbench.ir.axes import ParallelType
from workbench.ir.scalars import ZERO, Expr, substitute
from workbench.ir.simplify import bounds, simplify
from workbench.lower.kernel import Allocate, Body, Buffer, Cell, For, Statement, map_bodies, statements


def fuse_loops(body: Body, may_be_lanes: Callable[[For], bool]) -> Body:
    """A loop that `may_be_lanes` is not joined to one whose iterations depend on each other."""
    result: list[Statement] = []
    for statement in body:
        if not (isinstance(statement, For) and _join(result, statement, may_be_lanes)):
            result.append(statement)
    return tuple(map_bodies(s, lambda inner: fuse_loops(inner, may_be_lanes)) for s in _contracted(result))


def _conflicts(first: Body, second: Body) -> set[Buffer]:
    """The buffers that make their order matter."""
    common = buffers_in(first).keys() & buffers_in(second).keys()
    return common & buffers_written(first + second)


def _join(earlier: list[Statement], second: For, may_be_lanes: Callable[[For], bool]) -> bool:
    """Fuse it with the last loop of `earlier`, if what stands between them can go first."""
    place = next((n for n in reversed(range(len(earlier))) if isinstance(earlier[n], For)), None)
    if place is None or not isinstance(first := earlier[place], For) or first.var.extent != second.var.extent:
        return False
    if any(isinstance(inner, For) and inner.var == first.var for inner in statements(second.body)):
        return False
    between = tuple(earlier[place + 1 :])
    if any(map(synchronises, (first, *between, second))) or _conflicts((first,), between):
        return False
    if any(isinstance(s, Allocate) and s.buffer in buffers_in((first,)) for s in between):
        return False
    parallel = first.parallel if first.parallel is second.parallel else ParallelType.SERIAL
    fused = For(first.var, first.body + substituted(second.body, {second.var: first.var}), parallel)
    if not keeps_to_own_cells(fused, _conflicts((first,), (second,))):
        return False
    if not is_independent(fused) and any(
        may_be_lanes(loop) and is_independent(loop) for loop in (first, second)
    ):
        return False
    earlier[place:] = [*between, fused]
    return True


def _contracted(body: list[Statement]) -> list[Statement]:
    """Allocate inside a loop what only passes values on within one of its iterations."""
    users: dict[Buffer, list[int]] = {s.buffer: [] for s in body if isinstance(s, Allocate)}
    for place, statement in enumerate(body):
        for buffer in buffers_in((statement,)).keys() & users.keys():
            users[buffer].append(place)
    moved = set()
    for buffer, places in users.items():
        loop = body[places[0]] if len(places) == 1 else None
        if (
            isinstance(loop, For)
            and keeps_to_own_cells(loop, {buffer})
            and (smaller := _owning(loop, buffer))
        ):
            body[places[0]] = smaller
            moved.add(Allocate(buffer))
    return [statement for statement in body if not isinstance(statement, Allocate) or statement not in moved]


def _owning(loop: For, buffer: Buffer) -> For | None:
    """The loop with its own buffer, in which every iteration uses the cells of the first."""

    def first_index(cell: Cell) -> Expr:
        return simplify(substitute(cell.index, {loop.var: ZERO}))

    lows, highs = zip(
        *(bounds(first_index(c)) for c, _ in accesses(loop.body) if c.buffer == buffer), strict=True
    )
    if min(lows) < 0 or max(highs) >= buffer.size:
        return None
    small = replace(buffer, size=int(max(highs)) + 1)

    def rule(expr: Expr) -> Expr:
        return Cell(small, first_index(expr)) if isinstance(expr, Cell) and expr.buffer == buffer else expr

    return replace(loop, body=(Allocate(small), *rewritten(loop.body, rule)))
