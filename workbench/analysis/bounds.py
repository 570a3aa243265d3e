"""Interval analysis: the region of a tensor that some loads touch while some loops run."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from workbench.ir.ops import Load
from workbench.ir.scalars import ZERO, Call, Expr, Var, as_int, find
from workbench.ir.simplify import Linear, bounds, linear, simplify


@dataclass(frozen=True, slots=True)
class Span:
    """`extent` elements from `start`, which depends on the fixed loops alone. It may overhang the tensor."""

    start: Expr
    extent: int


def span(indices: Iterable[Expr], fixed: Collection[Var], size: int) -> Span:
    """What covers all `indices` into an axis of `size` elements, as the loops that are not `fixed` run."""
    ranges = [_range(index, fixed) for index in indices]
    whole = Span(ZERO, size)
    if not ranges or any(base.terms != ranges[0][0].terms for base, _, _ in ranges):
        return whole
    low = min(base.constant + low for base, low, _ in ranges)
    high = max(base.constant + high for base, _, high in ranges)
    if not (moving := ranges[0][0].terms):
        low, high = max(low, 0), min(high, size - 1)
    if not 0 < high - low + 1 < size:
        return whole
    return Span(Linear(moving, int(low)).expr(), int(high - low + 1))


def _range(index: Expr, fixed: Collection[Var]) -> tuple[Linear, float, float]:
    """`(base, low, high)`: the index is `base` plus something from `low` to `high`."""
    if find(Load, index) or max(map(abs, bounds(index))) >= 2**63:
        return Linear({}), -math.inf, math.inf
    form = linear(index)
    base, low, high = Linear({}, form.constant), 0.0, 0.0
    for atom, k in form.terms.items():
        part, *ends = _atom_range(atom, fixed)
        base, low, high = (
            base + part * k,
            low + min(k * end for end in ends),
            high + max(k * end for end in ends),
        )
    return base, low, high


def _atom_range(atom: Expr, fixed: Collection[Var]) -> tuple[Linear, float, float]:
    is_fixed = [var in fixed for var in find(Var, atom)]
    if all(is_fixed):
        return Linear({atom: 1}), 0, 0
    if any(is_fixed) and isinstance(atom, Call) and atom.function == "floordiv":
        base, low, high = _range(atom.args[0], fixed)
        if (divisor := as_int(atom.args[1]) or 0) > 0 and math.isfinite(high - low):
            first = simplify((base.expr() + int(low)) // divisor)
            return linear(first), 0, math.ceil((high - low) / divisor)
    return Linear({}), *bounds(atom)
