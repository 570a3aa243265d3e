"""Making a loop of independent iterations into runs of vector lanes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from workbench.backends.cpu.dependence import is_independent
from workbench.backends.cpu.facts import (
    accesses,
    allocated_in,
    is_index,
    stride,
)
from workbench.ir.axes import ParallelType
from workbench.ir.scalars import Expr, Var, rewrite
from workbench.ir.simplify import simplify
from workbench.lower.kernel import (
    Allocate,
    Body,
    Buffer,
    Cell,
    For,
    If,
    Statement,
    map_bodies,
    map_expressions,
    statements,
)


def rewritten(body: Body, rule: Callable[[Expr], Expr]) -> Body:
    return map_expressions(body, lambda expr: rewrite(expr, rule))


def substituted(body: Body, values: Mapping[Expr, Expr]) -> Body:
    """With other expressions for some variables, and the indices and predicates simplified again."""

    def rule(expr: Expr) -> Expr:
        if isinstance(expr, Cell):
            return Cell(expr.buffer, simplify(expr.index))
        return values.get(expr, expr)

    def tidied(statement: Statement) -> Statement:
        if isinstance(statement, If) and is_index(statement.condition):
            statement = replace(statement, condition=simplify(statement.condition))
        return map_bodies(statement, lambda inner: tuple(map(tidied, inner)))

    return tuple(map(tidied, rewritten(body, rule)))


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
        return map_bodies(statement, lambda inner: tuple(map(reallocated, inner)))

    inner = tuple(map(reallocated, rewritten(body, rule))) if private else body
    return For(lane, inner, ParallelType.VECTORIZE)


def in_runs(var: Var, body: Body, widest: int) -> tuple[Var, Var, Body]:
    """Split a loop: the variable of the runs, that of the lanes in a run, and the body in their terms."""
    width = _run_width(var.extent, widest)
    run, lane = Var(f"{var.name}.run", -(-var.extent // width)), Var(f"{var.name}.lane", width)
    position = simplify(run * width + lane)
    inner = substituted(body, {var: position})
    return run, lane, (If(position < var.extent, inner),) if var.extent % width else inner


def _run_width(extent: int, widest: int) -> int:
    """The power of two that takes least time, given that what is left over runs lane by lane."""
    widths = [1 << power for power in range(min(extent, widest).bit_length())]
    return min(widths, key=lambda width: extent // width * (1 + 4 * width / widest) + 2 * (extent % width))


def is_contiguous(loop: For) -> bool:
    """Whether the loop steps through some buffer a cell at a time."""
    return any(stride(cell.index, loop.var) in (1, -1) for cell, _ in accesses(loop.body))


def has_lanes(body: Body) -> bool:
    return any(isinstance(s, For) and s.parallel is ParallelType.VECTORIZE for s in statements(body))


def innermost(body: Body, suits: Callable[[For], bool], change: Callable[[For], Statement]) -> Body:
    """Change the innermost loops that suit. No other loop stays a Vectorize loop."""

    def visit(statement: Statement) -> Statement:
        result = map_bodies(statement, lambda inner: tuple(map(visit, inner)))
        if not isinstance(result, For) or not isinstance(statement, For):
            return result
        if not has_lanes(result.body) and suits(statement):
            return change(result)
        is_marked = result.parallel is ParallelType.VECTORIZE
        return replace(result, parallel=ParallelType.UNROLL) if is_marked else result

    return tuple(map(visit, body))


def vectorise_loops(body: Body, widest: int) -> Body:
    """For code whose threads are not its lanes."""

    def suits(loop: For) -> bool:
        pays = loop.parallel is ParallelType.VECTORIZE or (loop.var.extent >= 4 and is_contiguous(loop))
        return pays and is_independent(loop)

    def change(loop: For) -> Statement:
        run, lane, inner = in_runs(loop.var, loop.body, widest)
        return For(run, (as_lanes(lane, inner),))

    return innermost(body, suits, change)
