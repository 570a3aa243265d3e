"""Index arithmetic over the positions of one op, whose extents may be symbolic."""

from collections.abc import Mapping
from functools import lru_cache

from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Call, Const, Expr, IndexVar, Symbol, cast, substitute
from workbench.arith.interval import Interval, Intervals, at_most
from workbench.arith.simplify import is_short, simplify
from workbench.ir.op import Position, ReduceIndex

_LARGEST = 1 << 40  # a hash of an index may wrap, which the simplifier's integers never do
_NEVER_OVERFLOW = ("floordiv", "mod", "min", "max")


@lru_cache(1 << 14)
def is_arithmetic(index: Expr) -> bool:
    """Whether it is made of positions and sizes alone, by operations that the simplifier knows."""
    match index:
        case Const(value):
            is_known = abs(value) < _LARGEST
        case Call("mul", args):
            is_known = not all(map(_varies, args))
        case Call(function):
            is_known = function in ("add", "sub", "neg", "ceildiv", *_NEVER_OVERFLOW)
        case _:
            is_known = isinstance(index, Position | ReduceIndex | Symbol)
    return is_known and index.dtype is DType.INT64 and all(map(is_arithmetic, index.children))


@lru_cache(1 << 14)
def _varies(index: Expr) -> bool:
    return isinstance(index, Position | ReduceIndex) or any(map(_varies, index.children))


class Box(Intervals):
    """Each key of `extents` runs from 0 up to its value, exclusive. Other positions may be anywhere.

    >>> i, N = Position(0), Symbol("N")
    >>> Box({i: N - 2}).is_within(i + 2, N), Box({i: N - 2}).is_within(i + 3, N)
    (True, False)
    """

    def __init__(self, extents: Mapping[Expr, Expr]) -> None:
        super().__init__({index: Interval.below(extent) for index, extent in extents.items()})
        self._variables = {
            index: IndexVar(f"v{k:03}", cast(extent, DType.INT64))
            for k, (index, extent) in enumerate(extents.items())
        }
        self._indices = {variable: index for index, variable in self._variables.items()}

    def of_call(self, expr: Call) -> Interval:
        """An index from data may wrap, so only a clamp or a remainder around it says anything."""
        if is_arithmetic(expr) or expr.function in _NEVER_OVERFLOW:
            return super().of_call(expr)
        return Interval()

    def simplified(self, index: Expr) -> Expr:
        """The index in a form that most equal indices share."""
        if not isinstance(index, Call) or not (is_short(index) and is_arithmetic(index)):
            return index
        shorter = substitute(simplify(substitute(index, self._variables)), self._indices)
        return shorter if is_arithmetic(shorter) else index

    def is_within(self, index: Expr, size: Expr) -> bool:
        """True only if the index is from 0 up to `size`, exclusive, everywhere and at all sizes."""
        low, high = self.of(simplify(index) if is_arithmetic(index) else index)
        return at_most(ZERO, low) and at_most(high, Interval.below(size).high)
