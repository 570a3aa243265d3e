"""Testing a body's predicates once for a whole run of lanes, so that only the edges pay for them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.backends.cpu.facts import trips, variables
from workbench.backends.cpu.patterns import Lanes, in_all_lanes, in_no_lane, varies
from workbench.ir.axes import ParallelType
from workbench.ir.scalars import FALSE, TRUE, Expr, Var, all_of, conjuncts
from workbench.lower.kernel import Allocate, Body, For, If, Statement

_SHORT = 16  # a predicate is tested for all the iterations at once of loops with so few between them


@dataclass(frozen=True, slots=True)
class Interior:
    """Where `test` passes, `body` does the same as the body with the predicates."""

    test: Expr
    body: Body


def interior(body: Body, lanes: Lanes) -> Interior:
    tests: list[Expr] = []

    def stripped(statements: Body, loops: tuple[For, ...]) -> Body:
        result: list[Statement] = []
        for statement in statements:
            if isinstance(statement, For):
                result.append(replace(statement, body=stripped(statement.body, (*loops, statement))))
            elif isinstance(statement, If) and not statement.otherwise:
                kept = [part for part in conjuncts(statement.condition) if not tested(part, loops)]
                inner = stripped(statement.body, loops)
                result += [If(all_of(kept), inner)] if kept else inner
            else:
                result.append(statement)
        return tuple(result)

    def tested(part: Expr, loops: tuple[For, ...]) -> bool:
        over = _covered(part, lanes, loops)
        inner_lanes = tuple(loop.var for loop in loops if loop.parallel is ParallelType.VECTORIZE)
        test = in_all_lanes(part, over) if over and varies(part, lanes + inner_lanes) else None
        if test is None or test == FALSE:
            return False
        tests.append(test)
        return True

    fast = stripped(body, ())
    return Interior(all_of(tests), fast)


def is_idle(body: Body, lanes: Lanes, loops: tuple[For, ...] = ()) -> Expr:
    """A test that passes only if no lane has anything to do."""
    tests: list[Expr] = []
    for statement in body:
        if isinstance(statement, For):
            tests.append(is_idle(statement.body, lanes, (*loops, statement)))
        elif isinstance(statement, If) and not statement.otherwise:
            over = _covered(statement.condition, lanes, loops)
            tests.append(in_no_lane(statement.condition, over) if over else FALSE)
        elif not isinstance(statement, Allocate):
            return FALSE
    return all_of(tests) if tests else TRUE


def _covered(condition: Expr, lanes: Lanes, loops: tuple[For, ...]) -> tuple[Var, ...] | None:
    """The variables that a test outside `loops` must range over, unless they have too many values."""
    used = [loop for loop in loops if loop.var in variables(condition)]
    iterations = trips(tuple(loop for loop in used if loop.parallel is not ParallelType.VECTORIZE))
    return lanes + tuple(loop.var for loop in used) if iterations <= _SHORT else None
