"""Testing predicates once for a whole tile or run of lanes, so that only the edges pay for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from workbench.arith.expr import FALSE, TRUE, Call, Expr, Var, all_of, call, conjuncts
from workbench.backends.cpu.lane_patterns import Lanes, in_all_lanes, pattern, varies
from workbench.backends.cpu.passes.lanes import rewritten
from workbench.backends.cpu.queries import accesses, cells_in, is_index, trips, variables
from workbench.ir.domain import ParallelType
from workbench.lower.kernel_ir import Body, Cell, For, If, Statement, Store, map_bodies, statements

_SHORT = 16  # a predicate is tested for all the iterations at once of loops with so few between them
_WORTH_A_COPY = 3  # so many accesses, each with a test of its own

# From a predicate and the loops round it, a test outside them that passes only if it always holds.
Hoist = Callable[[Expr, tuple[For, ...]], Expr | None]


@dataclass(frozen=True, slots=True)
class Interior:
    """Where `test` passes, `body` does the same as the body with the predicates."""

    test: Expr
    body: Body


@dataclass(frozen=True, slots=True)
class WholeOrEdge(If):
    """Its second side is seldom taken, so short code matters more there than fast code."""


def interior(body: Body, lanes: Lanes) -> Interior:
    """Without the predicates that differ from lane to lane. The test also vouches for patterns."""

    def hoist(part: Expr, loops: tuple[For, ...]) -> Expr | None:
        over = _covered(part, loops)
        inner_lanes = tuple(loop.var for loop in loops if loop.parallel is ParallelType.VECTORIZE)
        return (
            None
            if over is None or not varies(part, lanes + inner_lanes)
            else in_all_lanes(part, lanes + over)
        )

    inside = _without(body, hoist)
    regular = _regularities(inside.body, lanes)
    if inside.test == TRUE and len(regular) < _WORTH_A_COPY:
        return inside
    return Interior(all_of([inside.test, *regular.values()]), inside.body)


def _regularities(body: Body, lanes: Lanes) -> dict[Cell, Expr]:
    """The tests under which the accesses that divide or clamp their indices are plain vectors."""
    found = {}
    for cell, loops in accesses(body):
        own = pattern(cell.index, lanes) if is_index(cell.index) else None
        if (
            own
            and own.holds not in (TRUE, FALSE)
            and variables(own.holds).isdisjoint(loop.var for loop in loops)
        ):
            found[cell] = own.holds
    return found


def with_whole_tiles(body: Body) -> Body:
    """Give each long loop round a tile a copy for the tiles that are whole, which can stay in registers."""

    def visit(statement: Statement) -> Statement:
        if not isinstance(statement, For) or not _is_round_tile(statement):
            return statement if _is_lanes(statement) else map_bodies(statement, with_whole_tiles)

        def hoist(part: Expr, loops: tuple[For, ...]) -> Expr | None:
            over = None if statement.var in variables(part) else _covered(part, loops)
            return None if over is None else in_all_lanes(part, over) if over else part

        whole = _without(statement.body, hoist)
        if whole.test == TRUE:
            return replace(statement, body=whole.body)
        return WholeOrEdge(whole.test, (replace(statement, body=whole.body),), (statement,))

    return tuple(map(visit, body))


def _is_lanes(statement: Statement) -> bool:
    return isinstance(statement, For) and statement.parallel is ParallelType.VECTORIZE


def _is_round_tile(loop: For) -> bool:
    inner = [s for s in statements(loop.body) if isinstance(s, For) and not _is_lanes(s)]
    is_tile = any(s.parallel is ParallelType.UNROLL for s in inner) and all(
        s.var.extent <= _SHORT for s in inner
    )
    return is_tile and loop.parallel is ParallelType.SERIAL and loop.var.extent >= _SHORT // 2


def _without(body: Body, hoist: Hoist) -> Interior:
    tests: list[Expr] = []

    def remaining(condition: Expr, loops: tuple[For, ...]) -> Expr:
        found = {part: hoist(part, loops) if is_index(part) else None for part in conjuncts(condition)}
        tests.extend(test for test in found.values() if test is not None and test != FALSE)
        return all_of(part for part, test in found.items() if test is None or test == FALSE)

    def unpadded(expr: Expr, loops: tuple[For, ...]) -> Expr:
        if not (isinstance(expr, Call) and expr.function == "where"):
            return expr
        condition, inside, padding = expr.args
        if cells_in(padding) or not cells_in(inside):
            return expr
        kept = remaining(condition, loops)
        return inside if kept == TRUE else call("where", kept, inside, padding)

    def stripped(inner: Body, loops: tuple[For, ...]) -> Body:
        result: list[Statement] = []
        for statement in inner:
            if isinstance(statement, For):
                result.append(replace(statement, body=stripped(statement.body, (*loops, statement))))
            elif isinstance(statement, If) and not statement.otherwise:
                kept, guarded = remaining(statement.condition, loops), stripped(statement.body, loops)
                result += guarded if kept == TRUE else [If(kept, guarded)]
            elif isinstance(statement, Store):
                result += rewritten((statement,), lambda expr: unpadded(expr, loops))
            else:
                result.append(statement)
        return tuple(result)

    fast = stripped(body, ())
    return Interior(all_of(tests), fast)


def _covered(condition: Expr, loops: tuple[For, ...]) -> tuple[Var, ...] | None:
    """The variables that a test outside `loops` must range over, unless they have too many values."""
    used = [loop for loop in loops if loop.var in variables(condition)]
    iterations = trips(tuple(loop for loop in used if not _is_lanes(loop)))
    return tuple(loop.var for loop in used) if iterations <= _SHORT else None
