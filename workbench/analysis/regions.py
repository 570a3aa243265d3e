"""Region inference: the part of an axis that some indices reach while the outer loops stand still.

In `for tile in range(4): for i in range(8): ... x[tile * 8 + i - 1] + x[tile * 8 + i + 1]`:

>>> from workbench.arith.printer import format_expr
>>> tile, i = Var("tile", 4), Var("i", 8)
>>> start, extent = window([tile * 8 + i - 1, tile * 8 + i + 1], fixed=[tile])
>>> format_expr(start), extent
('tile * 8 - 1', 10)
"""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Self

from workbench.arith.expr import TRUE, Call, Const, Expr, IndexVar, Var, as_int, find, substitute, walk
from workbench.arith.interval import Interval, Intervals
from workbench.arith.primitives import hull
from workbench.arith.simplify import bounds, linear, simplify


class _Sweep(Intervals):
    """The loops that are `fixed` stand for themselves, and the others run."""

    def __init__(self, fixed: Collection[Expr]) -> None:
        super().__init__({var: Interval(var, var) for var in fixed})

    def of_leaf(self, leaf: Expr) -> Interval:
        return Interval() if leaf in self.scope else super().of_leaf(leaf)

    def of_call(self, expr: Call) -> Interval:
        is_fixed = [part in self.scope for part in walk(expr) if isinstance(part, Var | IndexVar)]
        return Interval(expr, expr) if all(is_fixed) else super().of_call(expr)

    def branches(self, choice: Call) -> Iterator[tuple[Self, Expr]]:
        """A region moves steadily with its loops only if the tests at its edges are left out."""
        return ((self, side) for side in choice.args[1:])


def reach(index: Expr, fixed: Collection[Expr]) -> Interval:
    """The least and the greatest value of an index, in terms of the fixed loops and of sizes."""
    return _Sweep(fixed).of(simplify(index))


def window(indices: Sequence[Expr], fixed: Collection[Expr]) -> tuple[Expr, int] | None:
    """The start and the constant extent of a region that holds all the indices, if there is such a one."""
    reaches = [reach(index, fixed) for index in indices]
    if not reaches or (first := reaches[0].low) is None:
        return None
    low, high = hull(each.minus(Interval(first, first)).bounds for each in reaches)
    return (simplify(first + int(low)), int(high - low + 1)) if 0 <= high - low < math.inf else None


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
