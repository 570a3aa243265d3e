"""Test once, before an Unswitch or Unroll loop, that no iteration of it is out of range."""

from __future__ import annotations

from workbench.arith.expr import FALSE, Call, Const, Expr, Var, all_of, conjuncts, find
from workbench.arith.simplify import Linear, linear, simplify
from workbench.ir.domain import ParallelType
from workbench.lower.kernel_ir import (
    AllReduce,
    Barrier,
    Body,
    For,
    GridSync,
    If,
    Statement,
    map_bodies,
    statements,
)


def unswitch(body: Body) -> Body:
    return tuple(_unswitch(statement) for statement in body)


def _unswitch(loop: Statement) -> Statement:
    if not isinstance(loop, For) or loop.parallel not in (ParallelType.UNSWITCH, ParallelType.UNROLL):
        return map_bodies(loop, unswitch)
    inside = list(statements([loop]))
    # Threads may take different sides of the test, and must not wait for each other there.
    if any(isinstance(statement, Barrier | AllReduce | GridSync) for statement in inside):
        return map_bodies(loop, unswitch)
    variables = {statement.var for statement in inside if isinstance(statement, For)}
    tests = (
        test for statement in inside if isinstance(statement, If) for test in conjuncts(statement.condition)
    )
    hoisted = {test: worst for test in tests if (worst := _at_its_worst(test, variables)) != FALSE}
    if not hoisted:
        return loop
    return If(simplify(all_of(hoisted.values())), _assuming((loop,), set(hoisted)), (loop,))


def _at_its_worst(test: Expr, variables: set[Var]) -> Expr:
    """A condition without `variables` under which the test holds for all their values."""
    if (
        variables.isdisjoint(find(Var, test))
        or not isinstance(test, Call)
        or test.function not in ("lt", "le")
    ):
        return FALSE
    excess = linear(test.args[0]) - linear(test.args[1])
    moving = Linear(
        {atom: k for atom, k in excess.terms.items() if not variables.isdisjoint(find(Var, atom))}
    )
    highest = (excess - moving).expr() + Const(int(moving.bounds()[1]))
    return simplify(highest < 0 if test.function == "lt" else highest <= 0)


def _assuming(body: Body, facts: set[Expr]) -> Body:
    result: list[Statement] = []
    for statement in (map_bodies(statement, lambda inner: _assuming(inner, facts)) for statement in body):
        if isinstance(statement, If):
            rest = [test for test in conjuncts(statement.condition) if test not in facts]
            result += [If(all_of(rest), statement.body)] if rest else statement.body
        else:
            result.append(statement)
    return tuple(result)
