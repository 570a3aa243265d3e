"""Taking out of a kernel what only a GPU or the checker has a use for, and the iterations that do nothing."""

from __future__ import annotations

from dataclasses import replace

from workbench.arith.dtypes import DType
from workbench.arith.expr import FALSE, TRUE, Call, Expr, Var, as_int, cast, conjuncts, rewrite
from workbench.backends.cpu.passes.lanes import substituted
from workbench.backends.cpu.queries import is_index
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
    read,
    rewrite_expressions,
    statements,
    transform,
)
from workbench.lower.queries import buffers_written, variables


def strip_gpu_constructs(body: Body) -> Body:
    """Turn vector copies back into loops, and drop shared allocations and the checker's element numbers.

    A shared buffer needs no allocation, since a core runs one block at a time and keeps one copy of it.

    >>> print_nest(strip_gpu_constructs(parse_nest('''
    ... tx in range(8)
    ... t = shared float32[32]
    ... t[tx * 4] = x[tx * 4]  # 4 at once''')))
    for lane in range(4):  # Vectorize
      t[tx * 4 + lane] = x[tx * 4 + lane]
    """

    def strip(statement: Statement) -> Statement | Body:
        if isinstance(statement, Allocate) and statement.buffer.memory is not Memory.LOCAL:
            return ()
        return statement.as_loop() if isinstance(statement, VectorCopy) else statement

    def without_element(expr: Expr) -> Expr:
        if not isinstance(expr, Cell):
            return expr
        index = cast(expr.index, DType.INT64)
        return Cell(expr.buffer, index if is_index(index) else rewrite(index, _sealed))

    return rewrite_expressions(transform(body, strip), without_element)


def _sealed(expr: Expr) -> Expr:
    """Hide a division or a choice whose operands may wrap from the simplifier, whose integers never do."""
    is_exact = not isinstance(expr, Call) or expr.function in ("add", "sub", "mul", "neg", "cast")
    if is_exact or expr.dtype is not DType.INT64 or all(map(is_index, expr.children)):
        return expr
    return Call("cast", (expr,), DType.INT64)


def remove_idle_iterations(body: Body) -> Body:
    """Shorten a loop whose last iterations fail its predicate, and run a body once if each run is the same.

    >>> print_nest(remove_idle_iterations(parse_nest('''
    ... for i in range(128):
    ...   if i < 5:
    ...     for j in range(3):
    ...       y[i] = x[i]''')))
    for i in range(5):
      y[i] = x[i]
    """

    def rule(statement: Statement) -> Statement | Body:
        if isinstance(statement, If) and statement.condition in (TRUE, FALSE):
            return statement.body if statement.condition == TRUE else statement.otherwise
        if not isinstance(statement, For):
            return statement
        loop = _trimmed(statement)
        if loop.var.extent < 2:
            return loop.body * loop.var.extent
        return loop.body if _only_repeats(loop) else loop

    return transform(body, rule)


def _trimmed(loop: For) -> For:
    """Without the last iterations, if they do nothing, as where a split's factor is more than the extent."""
    iterations = max(_busy_iterations(loop.body, loop.var), 0)
    if iterations == loop.var.extent:
        return loop
    var = Var(loop.var.name, iterations)
    return replace(loop, var=var, body=remove_idle_iterations(substituted(loop.body, {loop.var: var})))


def _busy_iterations(body: Body, var: Var) -> int:
    def of(statement: Statement) -> int:
        if isinstance(statement, If) and not statement.otherwise:
            tests = (part for part in conjuncts(statement.condition) if isinstance(part, Call))
            limits = (as_int(test.args[1]) for test in tests if test.function == "lt" and test.args[0] == var)
            return min(
                [_busy_iterations(statement.body, var), *(limit for limit in limits if limit is not None)]
            )
        if isinstance(statement, For):
            return _busy_iterations(statement.body, var)
        return 0 if isinstance(statement, Allocate) else var.extent

    return max(map(of, body), default=0)


def _only_repeats(loop: For) -> bool:
    """Whether each iteration stores what the first did, as where a broadcast is inlined in a wider loop."""
    inside = list(statements(loop.body))
    if not all(isinstance(statement, Store | If) for statement in inside):
        return False
    if any(loop.var in variables(expr) for statement in inside for expr in expressions(statement)):
        return False
    return buffers_written(loop.body).isdisjoint(cell.buffer for s in inside for cell in read(s))
