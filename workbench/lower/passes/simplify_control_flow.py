"""Drop what does nothing, and test each condition once, as far out as it can stand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from workbench.arith.expr import FALSE, TRUE, Expr, Var, all_of, conjuncts, find
from workbench.lower.kernel_ir import Allocate, Body, For, If, Statement, guarded, map_bodies


def tidy(body: Body, keep: Callable[[For], bool] = lambda loop: False) -> Body:
    """Loops of one iteration go too, unless `keep` wants them. No index uses their variables."""
    flat: list[Statement] = []
    for statement in body:
        flat += _simplified(map_bodies(statement, lambda inner: tidy(inner, keep)), keep)
    allocations = [statement for statement in flat if isinstance(statement, Allocate)]
    return (*allocations, *_merge_tests([s for s in flat if not isinstance(s, Allocate)]))


def _simplified(statement: Statement, keep: Callable[[For], bool]) -> Body:
    if isinstance(statement, If):
        if statement.condition in (TRUE, FALSE):
            return statement.body if statement.condition == TRUE else statement.otherwise
        if not statement.otherwise and (tests := _tests(statement.body)):
            return guarded(all_of([statement.condition, *tests]), _without(statement.body, tests))
        return (statement,) if statement.body or statement.otherwise else ()
    if not isinstance(statement, For):
        return (statement,)
    if all(isinstance(inner, Allocate) for inner in statement.body):
        return ()
    if statement.var.extent == 1 and not keep(statement):
        return statement.body
    steady = [
        t for t in _tests(statement.body) if all(var.name != statement.var.name for var in find(Var, t))
    ]
    return guarded(all_of(steady), (replace(statement, body=_without(statement.body, steady)),))


def _tests(body: Body) -> tuple[Expr, ...]:
    """The conditions that all the work of a tidy body stands under."""
    work = [statement for statement in body if not isinstance(statement, Allocate)]
    is_one_test = len(work) == 1 and isinstance(work[0], If) and not work[0].otherwise
    return conjuncts(work[0].condition) if is_one_test and isinstance(work[0], If) else ()


def _without(body: Body, tests: list[Expr] | tuple[Expr, ...]) -> Body:
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, If) and tests:
            rest = all_of(test for test in conjuncts(statement.condition) if test not in tests)
            result += guarded(rest, statement.body)
        else:
            result.append(statement)
    return tuple(result)


def _merge_tests(statements: list[Statement]) -> Body:
    """Put each run of statements that test the same thing under one test."""
    result: list[Statement] = []
    start = 0
    while start < len(statements):
        common, end = list(_tests((statements[start],))), start + 1
        while end < len(statements) and (kept := [t for t in common if t in _tests((statements[end],))]):
            common, end = kept, end + 1
        run = tuple(statements[start:end])
        result += run if len(run) == 1 else guarded(all_of(common), _merge_tests(list(_without(run, common))))
        start = end
    return tuple(result)
