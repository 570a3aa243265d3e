"""The passes that tidy a GPU thread's code before the CPU's loop passes restructure it.

They drop what only a GPU or the checker has a use for, remove the iterations that do nothing, and keep local
buffers in the types that a processor is fastest with.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from workbench.arith import expr as arith
from workbench.arith.dtypes import DType
from workbench.arith.prover import variables_of
from workbench.arith.simplify import simplify
from workbench.backends.cpu.queries import is_index
from workbench.ir.op import Reducer
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.queries import allocated_in, buffers_written, trips, with_loops

_HIGHEST_COUNT = 1 << 30


def substituted(body: kir.Body, values: Mapping[arith.Expr, arith.Expr]) -> kir.Body:
    """Replace some variables, and simplify the indices and predicates again."""

    def rule(expr: arith.Expr) -> arith.Expr:
        if isinstance(expr, kir.Cell):
            return kir.Cell(expr.buffer, simplify(expr.index))
        return values.get(expr, expr)

    def simplified(statement: kir.Statement) -> kir.Statement:
        if isinstance(statement, kir.If) and is_index(statement.condition):
            return replace(statement, condition=simplify(statement.condition))
        return statement

    return kir.transform(kir.rewrite_expressions(body, rule), simplified)


def strip_gpu_constructs(body: kir.Body) -> kir.Body:
    """Turn vector copies back into loops, and drop shared allocations and the checker's element numbers.

    A shared buffer needs no allocation, since a core runs one block at a time and keeps one copy of it.
    An asynchronous copy lands at once, which is as good a time as any before its wait.

    >>> print_nest(strip_gpu_constructs(parse_nest('''
    ... tx in range(8)
    ... t = shared float32[32]
    ... t[tx * 4] = x[tx * 4]  # 4 at once''')))
    for lane in range(4):  # Vectorize
      t[tx * 4 + lane] = x[tx * 4 + lane]
    """

    def strip(statement: kir.Statement) -> kir.Statement | kir.Body:
        if isinstance(statement, kir.Allocate) and statement.buffer.memory is not Memory.LOCAL:
            return ()
        if isinstance(statement, kir.AsyncCommit | kir.AsyncWait):
            return ()
        if not isinstance(statement, kir.VectorCopy):
            return statement
        if statement.width == 1:
            return kir.Store((statement.target,), (statement.source,), statement.tensor)
        return statement.as_loop()

    def without_element(expr: arith.Expr) -> arith.Expr:
        if not isinstance(expr, kir.Cell):
            return expr
        index = arith.cast(expr.index, DType.INT64)
        return kir.Cell(expr.buffer, index if is_index(index) else arith.rewrite(index, _sealed))

    return kir.rewrite_expressions(kir.transform(body, strip), without_element)


def _sealed(expr: arith.Expr) -> arith.Expr:
    """Hide a division or a choice whose operands may wrap from the simplifier, whose integers never do."""
    is_exact = not isinstance(expr, arith.Call) or expr.function in ("add", "sub", "mul", "neg", "cast")
    if is_exact or expr.dtype is not DType.INT64 or all(map(is_index, expr.children)):
        return expr
    return arith.Call("cast", (expr,), DType.INT64)


def remove_idle_iterations(body: kir.Body) -> kir.Body:
    """Shorten a loop whose last iterations fail its predicate, and run a body once if each run is the same.

    >>> print_nest(remove_idle_iterations(parse_nest('''
    ... for i in range(128):
    ...   if i < 5:
    ...     for j in range(3):
    ...       y[i] = x[i]''')))
    for i in range(5):
      y[i] = x[i]
    """

    def rule(statement: kir.Statement) -> kir.Statement | kir.Body:
        if isinstance(statement, kir.If) and statement.condition in (arith.TRUE, arith.FALSE):
            return statement.body if statement.condition == arith.TRUE else statement.otherwise
        if not isinstance(statement, kir.For):
            return statement
        loop, iterations = statement, max(_busy_iterations(statement.body, statement.var), 0)
        if iterations != loop.var.extent:  # as where a split's factor is more than the extent
            var = arith.Var(loop.var.name, iterations)
            loop = replace(loop, var=var, body=kir.transform(substituted(loop.body, {loop.var: var}), rule))
        if iterations < 2:
            return loop.body * iterations
        return loop.body if _only_repeats(loop) else loop

    return kir.transform(body, rule)


def _busy_iterations(body: kir.Body, var: arith.Var) -> int:
    """How many iterations of the loop over `var` come before those in which the body does nothing."""

    def of(statement: kir.Statement) -> int:
        match statement:
            case kir.If(condition, inner, ()):
                tests = (
                    x for x in arith.conjuncts(condition) if isinstance(x, arith.Call) and x.function == "lt"
                )
                limits = (arith.as_int(test.args[1]) for test in tests if test.args[0] == var)
                return min([_busy_iterations(inner, var), *(limit for limit in limits if limit is not None)])
            case kir.For(_, inner):
                return _busy_iterations(inner, var)
        return 0 if isinstance(statement, kir.Allocate) else var.extent

    return max(map(of, body), default=0)


def _only_repeats(loop: kir.For) -> bool:
    """Whether each iteration stores what the first did, as where a broadcast is inlined in a wider loop."""
    inside, changed = list(kir.statements(loop.body)), buffers_written(loop.body)
    return (
        all(isinstance(statement, kir.Store | kir.If) for statement in inside)
        and not any(
            loop.var in variables_of(expr) for statement in inside for expr in kir.expressions(statement)
        )
        and changed.isdisjoint(cell.buffer for statement in inside for cell in kir.read(statement))
    )


def retype_buffers(body: kir.Body, threads: int) -> kir.Body:
    """Keep 16-bit floats that are often widened as float32, and small int64 counters as int32.

    >>> print_nest(retype_buffers(parse_nest('''
    ... n = local int64[1]
    ... n[0] = 0
    ... for i in range(100):
    ...   n[0] = n[0] + 1'''), threads=32))
    n = local int32[1]
    n[0] = 0
    for i in range(100):
      n[0] = n[0] + 1
    """
    types = dict.fromkeys(_converted_often(body), DType.FLOAT32)
    types |= dict.fromkeys(_counters(body, threads), DType.INT32)
    new = {old: replace(old, dtype=dtype) for old, dtype in types.items()}
    return _with_buffers(body, new) if new else body


def _converted_often(body: kir.Body) -> list[kir.Buffer]:
    """The buffers of 16-bit floats that are widened more often than they are written."""
    halves = {buffer for buffer in allocated_in(body) if buffer.dtype.is_narrow_float}
    saved: Counter[kir.Buffer] = Counter()
    for statement, loops in with_loops(body) if halves else ():
        if isinstance(statement, kir.AllReduce):
            halves -= {cell.buffer for cell in statement.cells}
        saved.subtract({cell.buffer: trips(loops) for cell in kir.written(statement)})
        calls = arith.find(arith.Call, *kir.expressions(statement))
        casts = (x for x in calls if x.function == "cast" and x.dtype is DType.FLOAT32)
        saved.update(
            {cell.buffer: trips(loops) for x in casts if isinstance(cell := x.children[0], kir.Cell)}
        )
    return [buffer for buffer in halves if saved[buffer] > 0]


def _counters(body: kir.Body, threads: int) -> list[kir.Buffer]:
    """The buffers of int64 that only count up from 0, as Welford's do, and not far."""
    counts = {buffer: 0 for buffer in allocated_in(body) if buffer.dtype is DType.INT64}
    for statement, loops in with_loops(body) if counts else ():
        for place, cell in enumerate(kir.written(statement)):
            if cell.buffer not in counts:
                continue
            if isinstance(statement, kir.Store) and statement.values[place] in (arith.ZERO, cell + 1):
                counts[cell.buffer] += threads * trips(loops)
            elif not (isinstance(statement, kir.AllReduce) and statement.reducer is Reducer.WELFORD):
                del counts[cell.buffer]
    return [buffer for buffer, count in counts.items() if count < _HIGHEST_COUNT]


def _with_buffers(body: kir.Body, new: Mapping[kir.Buffer, kir.Buffer]) -> kir.Body:
    """Replace buffers with their retyped copies, casting each value that is stored or loaded."""
    equals: dict[arith.Expr, arith.Expr] = {}  # the same value in the new type

    def moved(cell: kir.Cell) -> kir.Cell:
        return replace(cell, buffer=new.get(cell.buffer, cell.buffer))

    def write(statement: kir.Statement) -> kir.Statement:
        if isinstance(statement, kir.Allocate):
            return kir.Allocate(new.get(statement.buffer, statement.buffer))
        if isinstance(statement, kir.AllReduce):
            return replace(statement, cells=tuple(map(moved, statement.cells)))
        if isinstance(statement, kir.Store):
            cells = tuple(map(moved, statement.cells))
            values = (
                arith.cast(value, cell.dtype) for cell, value in zip(cells, statement.values, strict=True)
            )
            return replace(statement, cells=cells, values=tuple(values))
        return statement

    def load(expr: arith.Expr) -> arith.Expr:
        if isinstance(expr, kir.Cell) and expr.buffer in new:
            equals[same := arith.cast(moved(expr), expr.dtype)] = moved(expr)
            return same
        if isinstance(expr, arith.Call) and expr.args[0] in equals:
            if expr.function == "cast":
                return arith.cast(equals[expr.args[0]], expr.dtype)
            if expr.function in ("add", "max") and expr.args[1] == arith.ONE:
                equals[expr] = arith.call(expr.function, equals[expr.args[0]], 1)
        return expr

    return kir.rewrite_expressions(kir.transform(body, write), load)
