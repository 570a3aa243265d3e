"""Updates and sorts in NumPy.

>>> keys = Estimate(np.array([2.0, np.nan, 1.0, 2.0]))
>>> sort(Sort(0, descending=True), keys, 3)[1].value.tolist()
[1, 0, 3]
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from workbench.arith.expr import Call, Expr, find
from workbench.backends.reference.arithmetic import Arithmetic, Estimate, distance
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Kind, refusal
from workbench.ir.op import Current, Sort, Update

MOST_STEPS = 1 << 20  # that are taken one at a time, which at this many takes minutes
_ACCUMULATORS: dict[str, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}


def sort(how: Sort, keys: Estimate, count: int) -> list[Estimate]:
    """The first `count` values in order, and their positions. If rounding could swap two, any will do."""
    rows = keys.map(lambda part: np.moveaxis(part, how.axis, -1))
    if how.descending:  # sorting the row from its end keeps equal elements in their order
        order = rows.value.shape[-1] - 1 - np.argsort(rows.value[..., ::-1], stable=True)[..., ::-1]
    else:
        order = np.argsort(rows.value, stable=True)
    values, positions = Estimate(np.take_along_axis(rows.value, order, -1)), Estimate(order)
    if rows.error is not None and order.size:
        error = np.broadcast_to(rows.error.max(-1, keepdims=True), order.shape)
        is_close = (distance(values.value[..., 1:], values.value[..., :-1]) <= 4 * error[..., 1:]) & (
            error[..., 1:] > 0
        )
        doubts = np.zeros(order.shape)
        doubts[..., 1:][is_close] = doubts[..., :-1][is_close] = np.inf
        values, positions = Estimate(values.value, error), Estimate(order, doubts)
    return [
        each.map(lambda part: np.moveaxis(part[..., :count], -1, how.axis)) for each in (values, positions)
    ]


def _doubtful_boxes(
    condition: Estimate, indices: Sequence[Estimate], shape: Sequence[int]
) -> list[tuple[slice, ...]]:
    """Where a kernel may have stored anything, because rounding could change a step's condition or index."""
    if condition.error is not None and condition.error.any():
        return [()]
    if not any(index.error is not None and index.error.any() for index in indices):
        return []
    active = condition.value
    centres = np.stack([np.broadcast_to(index.value, active.shape)[active] for index in indices], -1)
    errors = [np.broadcast_to(0 if x.error is None else x.error, active.shape)[active] for x in indices]
    reach = np.ceil(np.fmin(np.stack(errors, -1), shape)).astype(np.int64)
    ends = np.stack([np.maximum(centres - reach, 0), centres + reach + 1], -1)[reach.any(-1)]
    boxes = np.unique(np.minimum(ends, np.array(shape)[:, None]), axis=0)
    return [tuple(itertools.starmap(slice, box)) for box in boxes.tolist()]


class Steps(Protocol):
    """Some steps of an update, each at all the points of its pure axes."""

    def everywhere(self, expr: Expr, active: Array | None = None) -> Estimate: ...

    def own_element(self, read: Current, active: Array, writes: bool) -> list[Estimate]: ...


class Updater:
    """Takes the steps of an update on `contents`, which its formulas read meanwhile."""

    def __init__(self, update: Update, starts: Sequence[Estimate], arithmetic: Arithmetic, name: str) -> None:
        self._update, self._arithmetic, self._name = update, arithmetic, name

        def errors(start: Estimate) -> Array | None:
            blank = np.zeros(start.value.shape) if arithmetic.with_bounds else None
            return blank if start.error is None else np.array(start.error, order="C")

        self.contents = [Estimate(np.array(start.value, order="C"), errors(start)) for start in starts]

    def run(self, counts: Sequence[int], steps: Callable[[Sequence[range]], Steps]) -> list[Estimate]:
        """`counts` has the extent of each reduction axis, and `steps` gives those in a range along each."""
        if not self.contents[0].value.size or not math.prod(counts):
            return self.contents
        if (terms := self._terms()) is not None:
            self._take(steps(list(map(range, counts))), terms)
            return self.contents
        if math.prod(counts) > MOST_STEPS:
            message = (
                f"The reference runs the steps of {self._name} one at a time, so it allows at most "
                f"{MOST_STEPS:,} of them, not {math.prod(counts):,}. Use smaller inputs."
            )
            raise refusal(Kind.TOO_LARGE_TO_SIMULATE, message)
        for point in itertools.product(*map(range, counts)):
            raise_if_cancelled()
            self._take(steps([range(at, at + 1) for at in point]), [(None, x) for x in self._update.values])
        return self.contents

    def _terms(self) -> list[tuple[str | None, Expr]] | None:
        """What each result accumulates, and how, if no step needs more than that of the earlier ones."""
        update, found = self._update, list[tuple[str | None, Expr]]()
        for output, value in enumerate(update.values):
            own = Current(output, update.target.indices, value.dtype)
            if isinstance(value, Call) and value.function in _ACCUMULATORS and own in value.args:
                found.append((value.function, value.args[value.args[0] == own]))
            else:
                found.append((None, value))
        return (
            None if find(Current, update.condition, *update.target.indices, *(x for _, x in found)) else found
        )

    def _take(self, steps: Steps, terms: Sequence[tuple[str | None, Expr]]) -> None:
        condition = steps.everywhere(self._update.condition)
        active, shape = condition.value, self.contents[0].value.shape
        values = [steps.everywhere(term, active).map(lambda part: part[active]) for _, term in terms]
        indices = steps.own_element(self._update.target, active, writes=True)
        places = np.zeros(active.shape, np.int64)
        for index, size in zip(indices, shape, strict=True):
            places = places * size + index.value
        for output, ((function, _), value) in enumerate(zip(terms, values, strict=True)):
            self._store(output, np.asarray(places)[active], function, value)
        for box in _doubtful_boxes(condition, indices, shape):
            for error in (each.error for each in self.contents if each.error is not None):
                error[box] = np.inf

    def _store(self, output: int, places: Array, function: str | None, term: Estimate) -> None:
        flat, dtype = self.contents[output].map(np.ravel), self._update.values[output].dtype
        errors = np.zeros(len(places)) if term.error is None else term.error
        if function is None:
            places, last = np.unique(places[::-1], return_index=True)
            flat.value[places] = term.value[::-1][last]
            if flat.error is not None:
                flat.error[places] = errors[::-1][last]
            return
        magnitude = np.abs(flat.value.astype(np.float64))
        _ACCUMULATORS[function].at(flat.value, places, term.value)
        if flat.error is not None:
            np.add.at(flat.error, places, errors)
        if function == "add" and dtype.is_float:
            np.add.at(magnitude, places, np.abs(term.value))
            total = self._arithmetic.added_up(
                flat, magnitude, np.bincount(places, minlength=len(magnitude)), dtype
            )
            flat.value[...] = total.value
            if flat.error is not None:
                flat.error[...] = total.error
