"""`te.sum`, `te.max` and `te.min`, and the reducers that a text makes with `comm_reducer`.

A stage has one reduction. So for an argmax the extreme value gets a stage, and its index is then looked up.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import COMPARISONS, Call, Const, Expr, Symbol, rewrite
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.context import Context
from workbench.frontend.tvm.library import FUNCTIONS
from workbench.frontend.tvm.te.compute import stage
from workbench.frontend.tvm.tensors import Loop, is_identity, listed, reduction
from workbench.frontend.tvm.values import Native, Value, apply, flat_index, value_of
from workbench.ir.op import Reducer

REDUCERS = {"add": Reducer.SUM, "mul": Reducer.PROD, "max": Reducer.MAX, "min": Reducer.MIN}
REDUCERS |= {"or": Reducer.MAX, "and": Reducer.MIN}  # of bools
_BY_ORDER = {*COMPARISONS, "and", "or", "not", "min", "max", "where"}  # these see only which value is greater


@FUNCTIONS.entry("sum", "max", "min")
def reduced(
    context: Context, expr: Any, axis: Any, *others: Any, where: Any = None, init: Any = None, name: str
) -> Value:
    """`te.max(a, k)` reduces if `k` is a reduce axis, and is otherwise the greater of the two."""
    combine = partial(apply, Reducer(name).primitive)
    if not (isinstance(axis, list | tuple) or (isinstance(axis, Loop) and axis.is_reduction)):
        return reduce(combine, (axis, *others), value_of(expr))
    if isinstance(expr, list | tuple):
        raise out_of_scope("reductions of several values at once without a comm_reducer")
    where, init = (*others, *(where, init)[len(others) :])
    result = reduction(Reducer(name), expr, axis, where)
    return result if init is None else combine(value_of(init).astype(result.dtype), result)


@FUNCTIONS.entry()
def comm_reducer(context: Context, fcombine: Any, fidentity: Any, name: Any = None) -> Native:
    def custom(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
        terms, over, is_tuple = _values(expr), listed(axis), isinstance(expr, list | tuple)
        types = [term.dtype.arithmetic for term in terms]
        sides = [[Value(Symbol(f"{side}{at}", t), t) for at, t in enumerate(types)] for side in "ab"]
        combined = _values(context.apply(fcombine, *(side if is_tuple else side[0] for side in sides)))
        starts = _values(context.apply(fidentity, *(x.dtype.value for x in terms)) if init is None else init)
        for order in (1, -1) if len(terms) == 2 else ():  # an argmax has its index before its value, or after
            if choice := choice_of(*([x.expr for x in pair[::order]] for pair in (combined, *sides))):
                item, value = terms[::order]
                found = chosen_item(context, context.indices, choice, item, value, over, where)
                return (found, reduction(choice.extreme, value, over, where))[::order]
        results = []
        for term, a, b, both, start in zip(terms, *sides, combined, starts, strict=True):
            reducer, start = _reducer(both.expr, a, b), start.astype(term.dtype)
            first = None if is_identity(reducer, start.stored) else start
            results.append(reduced(context, term, over, where=where, init=first, name=reducer))
        return tuple(results) if is_tuple else results[0]

    return Native(custom, "a reducer")


def _values(given: Any) -> list[Value]:
    return [value_of(item) for item in listed(given)]


def _reducer(both: Expr, a: Value, b: Value) -> Reducer:
    """The one that combines `a` and `b` into `both`."""
    known = REDUCERS.keys() - (() if a.dtype is DType.BOOL else ("and", "or"))
    if isinstance(both, Call) and both.function in known and {*both.args} == {a.expr, b.expr}:
        return REDUCERS[both.function]
    raise out_of_scope("reducers other than sums, products, maxima, minima, argmax and argmin")


@dataclass(frozen=True, slots=True)
class Choice:
    """`tie` picks among equal values: by their items if `is_by_item`, and else by the order of the terms."""

    extreme: Reducer
    tie: Reducer
    is_by_item: bool = False

    def pick(self, kept: Any, new: Any) -> Any:
        """Of two pairs of an item and a value, each part of which is an array of cases."""
        wins_tie = ((new[0] > kept[0]) | (not self.is_by_item)) == (self.tie is Reducer.MAX)
        wins = np.where(new[1] == kept[1], wins_tie, (new[1] > kept[1]) == (self.extreme is Reducer.MAX))
        return np.where(wins, new, kept)


def choice_of(combined: Sequence[Expr], kept: Sequence[Expr], new: Sequence[Expr]) -> Choice | None:
    """Each is an item and a value. Only their order may count, so 0 and 1 cover every case."""
    cases = np.array(list(product(range(2), repeat=4))).T
    values = dict(zip((*kept, *new), cases, strict=True))

    def by_order(part: Expr) -> bool:
        if part in values or not isinstance(part, Call):
            return part in values or (isinstance(part, Const) and part.dtype is DType.BOOL)
        return part.function in _BY_ORDER and all(map(by_order, part.args))

    def unwidened(part: Expr) -> Expr:
        is_cast = isinstance(part, Call) and part.function == "cast" and part not in values
        return part.children[0] if is_cast and part.dtype is part.children[0].dtype.arithmetic else part

    if not all(map(by_order, formulas := [rewrite(part, unwidened) for part in combined])):
        return None
    results, ends = [evaluate_at(formula, values) for formula in formulas], (Reducer.MAX, Reducer.MIN)
    choices = (Choice(*fields) for fields in product(ends, ends, (False, True)))
    return next((x for x in choices if all(map(np.array_equal, results, x.pick(cases[:2], cases[2:])))), None)


def chosen_item(
    context: Context,
    axes: Sequence[Loop],
    choice: Choice,
    item: Value,
    value: Value,
    over: list[Loop],
    where: Any,
) -> Value:
    """A NaN counts as the extreme, as in NumPy."""
    context.assume(
        "The workbench computes the minimum or maximum first, in a separate stage, and its index afterwards."
    )
    best = stage(context, "extreme", axes, reduction(choice.extreme, value, over, where)).at(*axes)
    is_best = apply("or", value.equal(best), apply("ne", value, value))
    is_best = is_best if where is None else apply("and", where, is_best)
    place = flat_index(over, [loop.length for loop in over])
    if not choice.is_by_item and item.expr != place.expr:
        is_best = place.equal(
            stage(context, "extreme", axes, reduction(choice.tie, place, over, is_best)).at(*axes)
        )
    return reduction(choice.tie, item, over, is_best)
