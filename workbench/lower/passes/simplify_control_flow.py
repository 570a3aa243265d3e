"""Drop what does nothing, and test each condition once, as far out as it can stand."""

from collections.abc import Collection, Container
from dataclasses import replace

from workbench.arith.expr import FALSE, TRUE, Expr, Var, all_of, conjuncts, find
from workbench.ir.domain import ParallelType
from workbench.lower.kernel_ir import Allocate, Body, Cell, For, If, Statement, guarded, map_bodies


def simplify_control_flow(body: Body, keep: Container[ParallelType] = ()) -> Body:
    """Remove empty statements, hoist loop-invariant predicates, and merge neighbours with one predicate.

    A loop of one iteration becomes its body, unless its type is in `keep`. No index uses its variable.

    >>> print_nest(simplify_control_flow(parse_nest('''
    ... tx in range(32)
    ... for i in range(4):
    ...   if tx < 20 and i < 3:
    ...     y[tx * 3 + i] = 0.0
    ... if tx < 20:
    ...   z[tx] = 1.0''')))
    if tx < 20:
      for i in range(4):
        if i < 3:
          y[tx * 3 + i] = 0.0
      z[tx] = 1.0
    """
    flat: list[Statement] = []
    for statement in body:
        flat += _simplified(map_bodies(statement, lambda inner: simplify_control_flow(inner, keep)), keep)
    allocations = [statement for statement in flat if isinstance(statement, Allocate)]
    return (*allocations, *_merge_predicates(tuple(s for s in flat if not isinstance(s, Allocate))))


def _simplified(statement: Statement, keep: Container[ParallelType]) -> Body:
    if isinstance(statement, If):
        if statement.condition in (TRUE, FALSE):
            return statement.body if statement.condition == TRUE else statement.otherwise
        if not statement.otherwise and (tests := _predicates(statement.body)):
            return guarded(all_of([statement.condition, *tests]), _without(statement.body, tests))
        return (statement,) if statement.body or statement.otherwise else ()
    if not isinstance(statement, For):
        return (statement,)
    if all(isinstance(inner, Allocate) for inner in statement.body):
        return ()
    if statement.var.extent == 1 and statement.parallel not in keep:
        return statement.body
    tests, name = _predicates(statement.body), statement.var.name
    invariant = [test for test in tests if all(var.name != name for var in find(Var, test))]
    return guarded(all_of(invariant), (replace(statement, body=_without(statement.body, invariant)),))


def _predicates(body: Body) -> tuple[Expr, ...]:
    """The conditions that all the work of a simplified body stands under.

    One that reads memory does not count: it may be safe, and may have its value, only where it stands.
    """
    match [statement for statement in body if not isinstance(statement, Allocate)]:
        case [If(condition, otherwise=())] if not find(Cell, condition):
            return conjuncts(condition)
    return ()


def _without(body: Body, tests: Collection[Expr]) -> Body:
    """The body with these conditions taken out of its outermost predicates."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, If) and tests:
            rest = all_of(test for test in conjuncts(statement.condition) if test not in tests)
            result += guarded(rest, statement.body)
        else:
            result.append(statement)
    return tuple(result)


def _merge_predicates(body: Body) -> Body:
    """Put each run of statements that test the same thing under one test."""
    result: list[Statement] = []
    start = 0
    while start < len(body):
        common, end = list(_predicates((body[start],))), start + 1
        while end < len(body) and (kept := [test for test in common if test in _predicates((body[end],))]):
            common, end = kept, end + 1
        run = body[start:end]
        result += run if len(run) == 1 else guarded(all_of(common), _merge_predicates(_without(run, common)))
        start = end
    return tuple(result)
