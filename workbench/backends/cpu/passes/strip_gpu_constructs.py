"""Taking out of a kernel what only a GPU or the checker has a use for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from workbench.arith.dtypes import DType
from workbench.arith.expr import FALSE, TRUE, Call, Expr, Var, all_of, as_int, cast, conjuncts, rewrite
from workbench.arith.simplify import Linear, bounds, linear, simplify
from workbench.backends.cpu.lane_patterns import excess
from workbench.backends.cpu.passes.lanes import rewritten, substituted
from workbench.backends.cpu.queries import buffers_written, is_index, variables
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import (
    Allocate,
    Body,
    Cell,
    For,
    If,
    Statement,
    Store,
    VectorCopy,
    expressions,
    guarded,
    map_bodies,
    read,
    statements,
)


def plain(body: Body) -> Body:
    """Without elements, vector copies, idle turns of loops, unswitching, or shared allocations."""

    def without_element(expr: Expr) -> Expr:
        if not isinstance(expr, Cell):
            return expr
        index = cast(expr.index, DType.INT64)
        return Cell(expr.buffer, index if is_index(index) else rewrite(index, _sealed))

    return tuple(_statements(rewritten(tuple(_without_copies(body)), without_element)))


def _sealed(expr: Expr) -> Expr:
    """Hide a division or a choice whose operands may wrap from the simplifier, whose integers never do."""
    is_exact = not isinstance(expr, Call) or expr.function in ("add", "sub", "mul", "neg", "cast")
    if is_exact or expr.dtype is not DType.INT64 or all(map(is_index, expr.children)):
        return expr
    return Call("cast", (expr,), DType.INT64)


def _without_copies(body: Body) -> Iterator[Statement]:
    for statement in body:
        loop = statement.as_loop() if isinstance(statement, VectorCopy) else statement
        yield map_bodies(loop, lambda inner: tuple(_without_copies(inner)))


def _statements(body: Body) -> Iterator[Statement]:
    for statement in body:
        statement = map_bodies(statement, lambda inner: tuple(_statements(inner)))
        statement = _trimmed(statement) if isinstance(statement, For) else statement
        if isinstance(statement, For) and statement.var.extent < 2:
            yield from statement.body * statement.var.extent
        elif isinstance(statement, For) and _only_repeats(statement):
            yield from statement.body
        elif isinstance(statement, If) and statement.condition in (TRUE, FALSE):
            yield from statement.body if statement.condition == TRUE else statement.otherwise
        elif isinstance(statement, If) and _is_unswitched(statement):
            yield from statement.otherwise
        elif not isinstance(statement, Allocate) or statement.buffer.memory is Memory.LOCAL:
            yield statement


def _trimmed(loop: For) -> For:
    """Without the last turns, if they do nothing, as where a split's factor is more than the extent."""
    turns = max(_busy_turns(loop.body, loop.var), 0)
    if turns == loop.var.extent:
        return loop
    var = Var(loop.var.name, turns)
    return replace(loop, var=var, body=tuple(_statements(substituted(loop.body, {loop.var: var}))))


def _busy_turns(body: Body, var: Var) -> int:
    def of(statement: Statement) -> int:
        if isinstance(statement, If) and not statement.otherwise:
            tests = (part for part in conjuncts(statement.condition) if isinstance(part, Call))
            limits = (as_int(test.args[1]) for test in tests if test.function == "lt" and test.args[0] == var)
            return min([_busy_turns(statement.body, var), *(limit for limit in limits if limit is not None)])
        if isinstance(statement, For):
            return _busy_turns(statement.body, var)
        return 0 if isinstance(statement, Allocate) else var.extent

    return max(map(of, body), default=0)


def _only_repeats(loop: For) -> bool:
    """Whether each turn stores what the first did, as where a broadcast is inlined in its consumer's loop."""
    inside = list(statements(loop.body))
    if not all(isinstance(statement, Store | If) for statement in inside):
        return False
    if any(loop.var in variables(expr) for statement in inside for expr in expressions(statement)):
        return False
    return buffers_written(loop.body).isdisjoint(
        cell.buffer for statement in inside for cell in read(statement)
    )


def _is_unswitched(branch: If) -> bool:
    """Whether its first side is only its second, less the predicates that its condition implies."""
    if not branch.otherwise or not is_index(branch.condition):
        return False
    facts = [known for part in conjuncts(branch.condition) if (known := excess(part)) is not None]

    def is_implied(part: Expr) -> bool:
        if (wanted := excess(part)) is None:
            return False
        whole, outer = linear(wanted), variables(branch.condition)
        moving = Linear({atom: k for atom, k in whole.terms.items() if not variables(atom) <= outer})
        worst = excess(simplify((whole - moving).expr() + int(moving.bounds()[1]) < 0))
        return worst is not None and any(bounds(worst - known)[1] <= 0 for known in facts)

    def assuming(body: Body) -> Body:
        result: list[Statement] = []
        for statement in (map_bodies(statement, assuming) for statement in body):
            if isinstance(statement, If) and not statement.otherwise:
                kept = (part for part in conjuncts(statement.condition) if not is_implied(part))
                result += guarded(all_of(kept), statement.body)
            else:
                result.append(statement)
        return tuple(result)

    return assuming(branch.otherwise) == assuming(branch.body)
