"""Reductions inside the formula of a stage."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

from workbench.api.values import Scalar, expression, fusion_if_any, plain
from workbench.arith.dtypes import DType
from workbench.arith.evaluate import fold
from workbench.arith.expr import ZERO, Expr, cast, find, substitute
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.op import Position, Reduce, ReduceIndex, Reducer
from workbench.ops.arguments import checked_name, extent
from workbench.ops.compute import shallow
from workbench.ops.reductions import pairwise_hint, total_type

_NUMBERS = itertools.count()


def reduce_axis(span: Any, name: str = "k") -> Scalar:
    """An index to reduce over in `compute`: from 0 up to an extent, or over `(start, stop)`."""
    ends = plain(span if isinstance(span, tuple | list) else (0, span))
    if len(ends) != 2:
        raise refusal(Kind.BAD_ARGUMENT, f"reduce_axis needs an extent or (start, stop), not {shown(span)}.")
    if find(Position, *(end for end in ends if isinstance(end, Expr))):
        message = f"The ends of {name} cannot depend on an index. Use the widest range and where=."
        raise refusal(Kind.BAD_ARGUMENT, message)
    start, stop = (extent(end, f"Each end of {checked_name(name)}", None) for end in ends)
    length = stop if start == ZERO else fold("max", simplify(stop - start), ZERO)
    return Scalar(fusion_if_any("reduce_axis", span), ReduceIndex(name, start, length, next(_NUMBERS)))


def reduced(reducer: Reducer, term: Any, axes: Any, dtype: Any, where: Any) -> Scalar:
    listed = list(axes) if isinstance(axes, list | tuple) else [axes]
    over = tuple(k._expr for k in listed if isinstance(k, Scalar) and isinstance(k._expr, ReduceIndex))
    if not over or len(over) < len(listed):
        message = f"{reducer} needs a tensor, or a term and axes from wb.reduce_axis: {reducer}(x[i, k], k)."
        raise refusal(Kind.BAD_ARGUMENT, message + pairwise_hint(reducer))
    value = shallow(expression(term))
    reduction = Reduce(reducer, cast(value, total_type(reducer, value.dtype, dtype)), over)
    if where is not None:
        if (condition := shallow(expression(where))).dtype is not DType.BOOL:
            raise refusal(Kind.BAD_DTYPE, f"where= must be bool, not {condition.dtype}. Compare it with 0.")
        reduction = reduction.where(condition)
    return Scalar(fusion_if_any(reducer, term, listed, where), reduction, term, where)


def renumbered(formula: Expr) -> Expr:
    """Its reduce axes numbered from 0, so that a step does not depend on what was built before it."""
    indices = find(ReduceIndex, formula)
    return substitute(formula, {index: replace(index, number=k) for k, index in enumerate(indices)})
