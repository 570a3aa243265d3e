"""Takes the reduction out of a formula, so that an op has a term to reduce and an epilogue.

`sum(k for k in range(8)) * 2` has the term `k`, along a new axis, and an epilogue that doubles the sum:

>>> k = ir.ReduceIndex("k", arith.ZERO, arith.Const(8))
>>> op, axes = lifted(ir.Reduce(ir.Reducer.SUM, k, (k,)) * 2, TensorId(0), rank=0)
>>> op.values == (ir.Position(0),), op.epilogue == ir.Reduced(k.dtype) * 2, axes == (k,)
(True, True, True)
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial, reduce

from workbench.arith import expr as arith
from workbench.ids import TensorId
from workbench.ir import op as ir


class Tangled(Exception):
    """The reductions of a formula do not make one. The text says why."""


def lifted(formula: arith.Expr, output: TensorId, rank: int) -> tuple[ir.Op, tuple[ir.ReduceIndex, ...]]:
    """The op that computes the formula, and the reduction axes that it needs after its first `rank` axes."""
    if arith.find(ir.Reduce, formula):
        formula = arith.rewrite(formula, lambda expr: _merged(expr) if isinstance(expr, ir.Reduce) else expr)
    if (reduction := _only_reduction(formula)) is None:
        return ir.Op(ir.OpKind.COMPUTE, "compute", (output,), (formula,)), ()
    needed = _where_evaluated(formula, reduction)
    positions: dict[arith.Expr, arith.Expr] = {
        index: ir.Position(axis) if index.start == arith.ZERO else ir.Position(axis) + index.start
        for axis, index in enumerate(reduction.over, rank)
    }
    term = arith.substitute(_masked(reduction, needed), positions)
    epilogue = (
        None if formula == reduction else arith.substitute(formula, {reduction: ir.Reduced(reduction.dtype)})
    )
    return ir.Op(
        ir.OpKind.COMPUTE, "compute", (output,), (term,), reduction.reducer, epilogue
    ), reduction.over


def joined(formula: arith.Expr) -> arith.Expr:
    """Reductions over the same axes become one, where a part of the formula is linear in them all."""

    def rule(expr: arith.Expr) -> arith.Expr:
        found = arith.find(ir.Reduce, expr) if isinstance(expr, arith.Call) else []
        if len(found) < 2 or len({(x.reducer, x.over, x.dtype) for x in found}) > 1 or _rounds(found[0]):
            return expr
        try:
            return replace(found[0], term=_Distribution(*found).term(expr))
        except Tangled:
            return expr

    return arith.rewrite(formula, rule) if len(arith.find(ir.Reduce, formula)) > 1 else formula


def _rounds(reduction: ir.Reduce) -> bool:
    return reduction.dtype.is_narrow_float and reduction.reducer in (ir.Reducer.SUM, ir.Reducer.PROD)


def _masked(reduction: ir.Reduce, needed: arith.Expr) -> arith.Expr:
    """Its term, evaluated only where the result is needed. One that was lifted before is so already."""
    term = reduction.term
    is_masked = isinstance(term, arith.Call) and term.function == "where" and term.args[0] == needed
    if needed == arith.TRUE or (is_masked and isinstance(term.children[2], arith.Const)):
        return term
    return reduction.where(needed).term


def _only_reduction(formula: arith.Expr) -> ir.Reduce | None:
    found = arith.find(ir.Reduce, formula)
    if len(found) > 1:
        raise Tangled(
            f"each element would need {len(found)} separate reductions, and a stage can have only one"
        )
    return found[0] if found else None


def _where_evaluated(formula: arith.Expr, part: arith.Expr) -> arith.Expr:
    """A condition that holds wherever the formula evaluates `part`, and that does not need `part`."""

    @cache
    def visit(expr: arith.Expr) -> arith.Expr:
        if expr == part:
            return arith.TRUE
        needs = [visit(child) for child in expr.children]
        if (
            isinstance(expr, arith.Call)
            and expr.function == "where"
            and needs[0] == arith.FALSE
            and needs[1] != needs[2]
        ):
            needs = [_if(expr.args[0], needs[1]), _if(arith.call("not", expr.args[0]), needs[2])]
        if isinstance(expr, ir.BoundsCheck) and needs[0] != arith.FALSE and not arith.as_int(expr.size):
            needs[0] = _if(expr.size > 0, needs[0])  # an empty tensor has no nearest element to evaluate
        cases = list(dict.fromkeys(need for need in needs if need != arith.FALSE)) or [arith.FALSE]
        return arith.TRUE if arith.TRUE in needs else reduce(partial(arith.call, "or"), cases)

    return visit(formula)


def _if(guard: arith.Expr, condition: arith.Expr) -> arith.Expr:
    """Both, but `condition` may hold a load that only `guard` keeps in bounds."""
    is_fragile = any(isinstance(part, ir.Load | ir.BoundsCheck) for part in arith.walk(condition))
    return (
        arith.call("where", guard, condition, arith.FALSE) if is_fragile else arith.all_of([guard, condition])
    )


def _merged(outer: ir.Reduce) -> ir.Reduce:
    """One reduction over the axes of both, for a reduction whose term is linear in another."""
    if (inner := _only_reduction(outer.term)) is None:
        return outer
    if inner.reducer is not outer.reducer:
        raise Tangled(f"a {inner.reducer} inside a {outer.reducer} cannot be combined into one reduction")
    if not set(inner.over).isdisjoint(outer.over):
        raise Tangled(f"one {outer.reducer} runs inside another over the same axis")
    if _rounds(inner):
        raise Tangled(
            f"the inner {inner.reducer} is rounded to {inner.dtype} before the outer reduction uses it"
        )
    return ir.Reduce(outer.reducer, _Distribution(inner).term(outer.term), (*outer.over, *inner.over))


class _Distribution:
    """Moves what surrounds a reduction into its term, where that gives the same result."""

    def __init__(self, inner: ir.Reduce, *alike: ir.Reduce) -> None:
        self._inner = inner
        self._is_sum = inner.reducer is ir.Reducer.SUM
        self._done: dict[arith.Expr, arith.Expr] = {total: total.term for total in (inner, *alike)}

    def term(self, expr: arith.Expr) -> arith.Expr:
        """What gives `expr` when it is reduced over the inner axes."""
        if expr not in self._done:
            self._done[expr] = self._spread(expr) if arith.find(ir.Reduce, expr) else self._once(expr)
        return self._done[expr]

    def _spread(self, expr: arith.Expr) -> arith.Expr:
        if (
            isinstance(expr, ir.BoundsCheck) and expr.is_adjustable
        ):  # a fill value must not count in every term
            if expr.fill is not None:
                value = arith.call("where", expr.is_inside, expr.value, expr.fill)
                expr = replace(expr, value=value, policy=ir.OutOfBoundsMode.CLAMP, fill=None)
            expr = replace(expr, is_adjustable=False)
        holders = [place for place, child in enumerate(expr.children) if arith.find(ir.Reduce, child)]
        places = self._linear_in(expr, holders)
        if not set(holders) <= set(places):
            name = expr.function if isinstance(expr, arith.Call) else "an index"
            name = f"a cast to {expr.dtype}" if name == "cast" else name
            reducer = self._inner.reducer
            raise Tangled(f"the inner {reducer} goes through {name} before the outer {reducer} uses it")
        return expr.with_children(
            tuple(self.term(child) if place in places else child for place, child in enumerate(expr.children))
        )

    def _linear_in(self, expr: arith.Expr, holders: Sequence[int]) -> Sequence[int]:
        """The operands that can be reduced after the operation rather than before it."""
        if isinstance(expr, ir.BoundsCheck):
            return [0]
        match expr.function if isinstance(expr, arith.Call) else None:
            case "where":
                return [1, 2]
            case function if function == self._inner.reducer.primitive or (
                self._is_sum and function == "sub"
            ):
                return [0, 1]
            case "mul" | "neg" if self._is_sum:
                return holders[:1]
            case "div" if self._is_sum and expr.dtype.is_float:
                return [0]
        return []

    def _once(self, value: arith.Expr) -> arith.Expr:
        """A value beside the reduction counts in its first term alone."""
        [identity] = self._inner.reducer.identity([value.dtype])
        if value == identity:
            return value
        if not all((arith.as_int(index.extent) or 0) > 0 for index in self._inner.over):
            raise Tangled(
                f"the inner {self._inner.reducer} may be empty, and it is combined with another value"
            )
        is_first = arith.all_of(arith.call("eq", index, index.start) for index in self._inner.over)
        return arith.call("where", is_first, value, identity)
