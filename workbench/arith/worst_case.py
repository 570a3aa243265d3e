"""The worst case of a predicate over some loops: one test, outside them, that implies it in every iteration.

A variable that raises the index takes its last value, and one that lowers it takes its first:

>>> from workbench.arith.printer import format_expr
>>> tile, i = Var("tile", 9), Var("i", 2)
>>> format_expr(worst_case(tile * 2 + i < 17, [i]).test)
'tile * 2 + 1 < 17'

Under a remainder, the last iteration need not be the largest. Tile 1 has the values 2 and 3, whose remainders
by 3 are 2 and 0. So the remainder of the first value is taken, plus the length of the run, up to the largest
remainder that there is:

>>> format_expr(worst_case((tile * 2 + i) % 3 < 2, [i]).test)
'min(tile * 2 % 3 + 1, 2) < 2'
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from workbench.arith.expr import ZERO, Call, Const, Expr, IndexVar, Var, call, walk
from workbench.arith.simplify import bounds, is_short, linear, simplify


class End(StrEnum):
    FIRST = "first"
    LAST = "last"


@dataclass(frozen=True, slots=True)
class WorstCase:
    """`ends` has the values of each variable that the test uses, and `wraps` a remainder that it is in."""

    test: Expr
    ends: Mapping[Expr, set[End]]
    wraps: Mapping[Expr, Expr]


def worst_case(test: Expr, over: Collection[Expr]) -> WorstCase | None:
    """None if the test is no inequality, or if it moves with these variables in a way that is not known."""
    if not (isinstance(test, Call) and test.function in ("lt", "le") and test.args[0].dtype.is_integer):
        return None
    corner = _Corner(over)
    try:
        small, large = corner.of(test.args[0], is_high=True), corner.of(test.args[1], is_high=False)
    except _UnknownError:
        return None
    return WorstCase(call(test.function, small, large), corner.ends, corner.wraps)


class _UnknownError(Exception):
    """No limit of an expression is known."""


class _Corner:
    """Finds a limit of an index while the variables `over` run and all others stand still."""

    def __init__(self, over: Collection[Expr]) -> None:
        self._over, self._done = set(over), dict[tuple[Expr, bool], Expr]()
        self.ends: dict[Expr, set[End]] = {}
        self.wraps: dict[Expr, Expr] = {}

    def of(self, index: Expr, is_high: bool) -> Expr:
        if not self._moving(index):
            return index
        if (index, is_high) not in self._done:
            form = linear(index)
            terms = (self._atom(atom, is_high == (k > 0)) * k for atom, k in form.terms.items())
            self._done[index, is_high] = simplify(sum(terms, Const(form.constant)))
        return self._done[index, is_high]

    def _moving(self, index: Expr) -> list[Expr]:
        return [part for part in walk(index) if part in self._over]

    def _atom(self, atom: Expr, is_high: bool) -> Expr:
        if not self._moving(atom):
            return atom
        match atom:
            case Var() | IndexVar():
                self.ends.setdefault(atom, set()).add(End.LAST if is_high else End.FIRST)
                return ZERO + atom.extent - 1 if is_high else ZERO
            case Call("min" | "max" as function, (a, b)):
                return call(function, self.of(a, is_high), self.of(b, is_high))
            case Call("mul", (a, b)) if bounds(a)[0] >= 0 and bounds(b)[0] >= 0:
                return self.of(a, is_high) * self.of(b, is_high)
            case Call("floordiv", (a, b)) if self._is_divisor(b):
                return self.of(a, is_high) // b
            case Call("mod", (a, b)) if self._is_divisor(b) and is_short(atom):
                self.wraps |= dict.fromkeys(self._moving(a), atom)
                first, last = self.of(a, is_high=False), self.of(a, is_high=True)
                reached = first % b + (last - first)  # where the run would end, if it did not wrap
                return call("min", reached, b - 1) if is_high else call("where", reached < b, first % b, 0)
        if abs(limit := bounds(atom)[is_high]) == float("inf"):
            raise _UnknownError
        return Const(int(limit))

    def _is_divisor(self, expr: Expr) -> bool:
        return not self._moving(expr) and bounds(expr)[0] > 0
