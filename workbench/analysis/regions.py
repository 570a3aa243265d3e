"""Interval analysis: where an index starts and ends while some loops are fixed and the others run."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import partial

from workbench.arith.expr import TRUE, Call, Const, Expr, Var, as_int, call, find, substitute
from workbench.arith.simplify import Linear, bounds, linear, simplify


def edge(index: Expr, fixed: Collection[Var], *, is_low: bool) -> Expr | None:
    """A lower or upper limit of the index, in the fixed loops alone. None where there is none."""
    form = linear(index)
    total = Linear({}, form.constant)
    for atom, k in form.terms.items():
        if (end := _atom_edge(atom, fixed, is_low == (k > 0))) is None:
            return None
        total += linear(end) * k
    return simplify(total.expr())


def _atom_edge(atom: Expr, fixed: Collection[Var], is_low: bool) -> Expr | None:
    is_fixed = [var in fixed for var in find(Var, atom)]
    if all(is_fixed):
        return atom
    if any(is_fixed) and isinstance(atom, Call):
        is_monotone = atom.function == "floordiv" and (as_int(atom.args[1]) or 0) > 0
        if is_monotone or atom.function in ("min", "max", "where"):
            first, second = (edge(arg, fixed, is_low=is_low) for arg in atom.args[-2:])
            either = "min" if is_low else "max"
            if first and second:
                return call(either if atom.function == "where" else atom.function, first, second)
    end = bounds(atom)[0 if is_low else 1]
    return Const(int(end)) if math.isfinite(end) else None


def interior(index: Expr, *, keeps_shifts: bool = False) -> Expr:
    """The index as it is in the middle of its loops, where no boundary condition acts."""
    if not isinstance(index, Call) or (keeps_shifts and _is_shifted_tile(index)):
        return index
    middle = {var: Const(var.extent // 2) for var in find(Var, index)}
    args, inner = index.args, partial(interior, keeps_shifts=keeps_shifts)

    def holds(condition: Expr) -> bool:
        return simplify(substitute(condition, middle)) == TRUE

    match index.function:
        case "where":
            return inner(args[1 if holds(args[0]) else 2])
        case "min" | "max":
            return inner(args[0 if holds(args[0] <= args[1]) == (index.function == "min") else 1])
        case "abs":
            return inner(args[0] if holds(args[0] >= 0) else -args[0])
        case "mod" if _wraps_once(index):
            return inner(args[0]) - simplify(substitute(args[0] // args[1], middle)) * args[1]
    return index.with_children(tuple(map(inner, args)))


def _is_shifted_tile(index: Call) -> bool:
    return index.function == "min" and math.gcd(*linear(index.args[0]).terms.values()) > 1


def _wraps_once(remainder: Call) -> bool:
    """As a periodic or mirrored boundary does, and the column of a fused loop does not."""
    low, high = bounds(remainder.args[0])
    return high - low < 2 * (as_int(remainder.args[1]) or 0)
