"""The invariants of kernel IR, which the tests hold every lowering to."""

from __future__ import annotations

from workbench.arith.dtypes import DType
from workbench.arith.expr import COMPARISONS, Call, Expr, Symbol, Var, walk
from workbench.ir.op import Load, Mapped, Position
from workbench.lower import kernel_ir as kir


def verify(program: kir.Program) -> None:
    """Raise `AssertionError` at the first statement that breaks an invariant.

    Every variable and buffer is in scope, types agree, no block or thread loop or grid sync is left, and
    all threads of a block reach each barrier.
    """

    def visit(body: kir.Body, outer: set[Var | kir.Buffer | Symbol], is_uniform: bool) -> None:
        scope = set(outer)
        for statement in body:
            parts = list(walk(*kir.expressions(statement)))
            visible = scope | {statement.lane} if isinstance(statement, kir.VectorCopy) else scope
            for part in parts:
                _verify_expression(part, visible)
            match statement:
                case kir.Allocate(buffer):
                    scope.add(buffer)
                case kir.Store(cells, values):
                    assert [cell.dtype for cell in cells] == [value.dtype for value in values], statement
                case kir.For(var, inner, parallel):
                    assert var not in scope, f"{var} is bound twice"
                    assert not parallel.is_launch, f"{var} was not bound to the launch"
                    visit(inner, scope | {var}, is_uniform)
                case kir.If(_, inner, otherwise):
                    for side in (inner, otherwise):
                        visit(side, scope, is_uniform and set(kernel.launch.thread_vars).isdisjoint(parts))
                case kir.Barrier() | kir.AllReduce():
                    assert is_uniform, "only some threads would reach a barrier"
                case kir.GridSync():
                    raise AssertionError("a grid sync was left in a kernel")

    for kernel in program.kernels:
        indices = map(kernel.launch.var, kir.LAUNCH_NAMES)
        visit(kernel.body, {*indices, *kernel.counters, *program.buffers, *program.scalars}, is_uniform=True)


def _verify_expression(expr: Expr, scope: set[Var | kir.Buffer | Symbol]) -> None:
    assert not isinstance(expr, Load | Mapped | Position), f"{expr} was not lowered"
    assert not isinstance(expr, Var | Symbol) or expr in scope, expr
    assert not isinstance(expr, kir.Cell) or (expr.buffer in scope and expr.index.dtype is DType.INT64), expr
    if isinstance(expr, Call) and expr.function != "cast":
        types = {arg.dtype for arg in expr.args[expr.function == "where" :]}
        assert len(types) == 1, expr
        assert expr.function in COMPARISONS or types == {expr.dtype}, expr
