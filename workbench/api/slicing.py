"""NumPy's basic indexing, as the ops `slice`, `select` and `broadcast`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.api.values import Scalar, expression, plain
from workbench.arith.evaluate import fold, is_extent
from workbench.arith.expr import ONE, ZERO, Expr, as_int
from workbench.diagnostics import Kind, plural, refusal, shown
from workbench.ir.limits import MOST_POINTS
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import extent, format_shape
from workbench.schedule.primitives.define import Define


def is_element(tensor: Tensor, indices: Sequence[Any]) -> bool:
    """Whether the indices mean one element, as `x[i, j]` does, and not a tensor, as `x[:, 0]` does.

    Of a matrix, `x[0]` is a row. But `x[i]` in a formula is an element that lacks an index.
    """
    if any(x is None or x is ... or isinstance(x, slice | list | np.ndarray) for x in indices):
        return False
    is_in_formula = any(isinstance(x, Scalar) and not is_extent(expression(x)) for x in indices)
    return is_in_formula or len(indices) >= len(tensor.visible)


def slicing_steps(state: State, tensor: Tensor, indices: Sequence[Any]) -> list[Define]:
    """The steps that make `tensor[indices]`. All are tried first, so that a refusal leaves none taken.

    >>> f = wb.Fusion()
    >>> f.input("x", (4, 6))[None, 1:, -1].shape
    (1, 3)
    >>> print(*f.history().code[2:], sep="\\n")
    t1 = wb.slice(x, [1, 0], [None, None])
    t2 = wb.select(t1, 1, 5)
    t3 = wb.broadcast(t2, [True, False])
    """
    indices = _without_ellipsis(tensor, indices)
    by_axis = [index for index in indices if index is not None]
    bounds = [_bounds(tensor, index) if isinstance(index, slice) else (0, None) for index in by_axis]
    ops: list[tuple[Any, ...]] = [
        ("select", axis, _from_the_front(tensor, axis, index))
        for axis, index in reversed(list(enumerate(by_axis)))  # so that those still to go keep their numbers
        if not isinstance(index, slice)
    ]
    if len(by_axis) < len(indices):
        ops.append(("broadcast", tuple(i is None for i in indices if i is None or isinstance(i, slice))))
    if not ops or any(pair != (0, None) for pair in bounds):
        ops.insert(0, ("slice", tuple(start for start, _ in bounds), tuple(stop for _, stop in bounds)))
    steps, operand = [], tensor.id
    for operator, *arguments in ops:
        steps.append(Define(operator, (TensorRef(operand), *arguments)))
        state, [operand] = steps[-1].run(state)
    return steps


def _without_ellipsis(tensor: Tensor, indices: Sequence[Any]) -> list[Any]:
    """With `:` for each axis that `...` stands for, or that is left out at the end."""
    ellipses = [place for place, index in enumerate(indices) if index is ...]
    if len(ellipses) > 1:
        raise refusal(Kind.BAD_ARGUMENT, f"The indices of {tensor.name} can have only one `...`.")
    rank, given = len(tensor.visible), sum(index is not None and index is not ... for index in indices)
    if given > rank:
        most = plural(rank, "index", "indices")
        message = f"{tensor.name} {format_shape(tensor)} takes at most {most}, not {given}."
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[tensor.id])
    at = ellipses[0] if ellipses else len(indices)
    return [*indices[:at], *[slice(None)] * (rank - given), *indices[at + 1 :]]


def _bounds(tensor: Tensor, index: slice) -> tuple[Any, Any]:
    if index.step is not None and extent(plain(index.step), "The step of a slice", None) != ONE:
        message = (
            f"Cannot slice {tensor.name} with a step of {shown(index.step)}: the step must be 1. "
            "For another step, use a formula, as in wb.compute([n // 2], lambda i: x[2 * i])."
        )
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
    ends = (0 if index.start is None else plain(index.start), plain(index.stop))
    start, stop = (max(min(x, MOST_POINTS), -MOST_POINTS) if type(x) is int else x for x in ends)
    return start, stop


def _from_the_front(tensor: Tensor, axis: int, given: Any) -> Expr:
    """An index that counts from the back if it is negative, as one that counts from the front."""
    if isinstance(given, np.ndarray) or isinstance(given := plain(given), TensorRef | tuple):
        message = f"Cannot index {tensor.name} by an array or a list. Use wb.index_select or wb.gather."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
    index, size = extent(given, f"Each index of {tensor.name}", None), tensor.shape[axis]
    if (known := as_int(index)) is None:  # it may turn out to be of either sign
        return index + size * fold("min", fold("max", -index, ZERO), ONE)
    if (length := as_int(size)) is not None and not -length <= known < length:
        message = f"{tensor.name} {format_shape(tensor)} has no index {known} along axis {axis}."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
    return fold("add", size, index) if known < 0 else index
