"""Questions about kernel IR that the passes of every target ask."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from workbench.arith.expr import Expr, Var
from workbench.arith.simplify import Linear
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import (
    Allocate,
    AllReduce,
    Barrier,
    Body,
    Buffer,
    Cell,
    For,
    GridSync,
    If,
    Statement,
    expressions,
    find_statements,
    statements,
    written,
)

_CACHE = 1 << 14


@lru_cache(_CACHE)
def variables(expr: Expr) -> frozenset[Var]:
    return frozenset([expr]) if isinstance(expr, Var) else frozenset().union(*map(variables, expr.children))


@lru_cache(_CACHE)
def cells_in(expr: Expr) -> tuple[Cell, ...]:
    inside = (cell for child in expr.children for cell in cells_in(child))
    return tuple(dict.fromkeys([expr, *inside] if isinstance(expr, Cell) else inside))


def terms_with(index: Linear, chosen: Collection[Var]) -> Linear:
    """The terms of an index that use any of the chosen variables."""
    return Linear({atom: k for atom, k in index.terms.items() if not variables(atom).isdisjoint(chosen)})


def with_loops(body: Body, loops: tuple[For, ...] = ()) -> Iterator[tuple[Statement, tuple[For, ...]]]:
    """Each statement, with the loops around it, outermost first."""
    for statement in body:
        yield statement, loops
        if isinstance(statement, For):
            yield from with_loops(statement.body, (*loops, statement))
        elif isinstance(statement, If):
            yield from with_loops(statement.body + statement.otherwise, loops)


def trips(loops: Iterable[For]) -> int:
    """How often a statement inside all these loops runs."""
    return math.prod(max(loop.var.extent, 0) for loop in loops)


def executions(body: Body, *kinds: type[Statement]) -> int:
    """How often statements of these kinds run, if both sides of every branch do."""
    return sum(trips(loops) for statement, loops in with_loops(body) if isinstance(statement, kinds))


def accesses(body: Body) -> Iterator[tuple[Cell, tuple[For, ...]]]:
    """Each cell that is read or written, with the loops around it."""
    for statement, loops in with_loops(body):
        for expr in expressions(statement):
            yield from ((cell, loops) for cell in cells_in(expr))


def loop_variables(body: Body) -> set[Var]:
    return {loop.var for loop in find_statements(For, body)}


def buffers_in(body: Body) -> dict[Buffer, None]:
    """Those that are read or written, in the order met."""
    return dict.fromkeys(cell.buffer for cell, _ in accesses(body))


def buffers_written(body: Body) -> set[Buffer]:
    return {cell.buffer for statement in statements(body) for cell in written(statement)}


def allocated_in(body: Body, memory: Memory = Memory.LOCAL) -> set[Buffer]:
    return {each.buffer for each in find_statements(Allocate, body) if each.buffer.memory is memory}


def synchronises(statement: Statement) -> bool:
    """Whether threads wait for each other anywhere in it."""
    return any(isinstance(inner, Barrier | AllReduce | GridSync) for inner in statements([statement]))
