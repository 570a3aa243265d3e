"""Reducers such as argmax, which keep the item that goes with the greatest or the least value.

A stage has one reduction, so the extreme value gets a stage of its own, and the item is then looked up.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

from workbench.arith.expr import Call, Const, Expr
from workbench.frontend.tvm.tensors import Loop, reduction
from workbench.frontend.tvm.values import Value, apply
from workbench.ir.op import Reducer

_TESTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
    **{"and": operator.and_, "or": operator.or_, "not": operator.not_, "min": min, "max": max},
    "where": lambda test, a, b: a if test else b,
}


@dataclass(frozen=True, slots=True)
class Choice:
    """`tie` picks among equal values: by their items if `is_by_item`, and else by the order of the terms."""

    extreme: Reducer
    tie: Reducer
    is_by_item: bool = False

    def pick(self, kept: tuple[int, int], new: tuple[int, int]) -> tuple[int, int]:
        """Of two pairs of an item and a value."""
        if kept[1] != new[1]:
            return new if (new[1] > kept[1]) == (self.extreme is Reducer.MAX) else kept
        is_new_greater = new[0] > kept[0] if self.is_by_item else True
        return new if is_new_greater == (self.tie is Reducer.MAX) else kept


def choice_of(combined: Sequence[Expr], kept: Sequence[Expr], new: Sequence[Expr]) -> Choice | None:
    """Each is an item and a value. Comparisons see only their order, so a few numbers try every case."""
    cases = [((a, x), (b, y)) for a, x, b, y in product(range(2), repeat=4)]
    try:
        results = [
            tuple(_evaluated(part, dict(zip((*kept, *new), (*a, *b), strict=True))) for part in combined)
            for a, b in cases
        ]
    except KeyError:
        return None
    ends = (Reducer.MAX, Reducer.MIN)
    choices = (Choice(*fields) for fields in product(ends, ends, (False, True)))
    return next((x for x in choices if results == [x.pick(*case) for case in cases]), None)


def _evaluated(expr: Expr, numbers: Mapping[Expr, int]) -> Any:
    if isinstance(expr, Const) and isinstance(expr.value, bool):
        return expr.value
    if expr in numbers or not isinstance(expr, Call):
        return numbers[expr]
    if expr.function == "cast" and expr.dtype is expr.args[0].dtype.arithmetic:  # which keeps the order
        return _evaluated(expr.args[0], numbers)
    return _TESTS[expr.function](*(_evaluated(part, numbers) for part in expr.args))


def place_of(loops: Sequence[Loop]) -> Value:
    """How far a reduction has come."""
    return reduce(lambda outer, loop: outer * Value(loop.length) + loop, loops[1:], Value(loops[0].expr))


def chosen_item(
    choice: Choice, item: Value, value: Value, loops: list[Loop], where: Any, stored: Callable[[Value], Value]
) -> Value:
    """`stored` makes a stage of a formula, and reads it back. A NaN counts as the extreme, as in NumPy."""
    best = stored(reduction(choice.extreme, value, loops, where))
    is_best = apply("or", value.equal(best), apply("ne", value, value))
    is_best = is_best if where is None else apply("and", where, is_best)
    place = place_of(loops)
    if not choice.is_by_item and item.expr != place.expr:
        is_best = place.equal(stored(reduction(choice.tie, place, loops, is_best)))
    return reduction(choice.tie, item, loops, is_best)
