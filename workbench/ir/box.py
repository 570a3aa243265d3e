"""Index arithmetic over the positions of one op, whose extents may be symbolic."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Call, Const, Expr, Symbol, Var, as_int, call, substitute
from workbench.arith.simplify import bounds, is_short, linear, simplify
from workbench.ir.op import Position, ReduceIndex

_LARGEST = 1 << 40  # a hash of an index may wrap, which the simplifier's integers never do


@lru_cache(1 << 14)
def is_arithmetic(index: Expr) -> bool:
    """Whether it is made of positions and sizes alone, by operations that the simplifier knows."""
    return index.dtype is DType.INT64 and _is_known(index) and all(map(is_arithmetic, index.children))


@lru_cache(1 << 14)
def _varies(index: Expr) -> bool:
    return isinstance(index, Position | ReduceIndex) or any(map(_varies, index.children))


def _is_known(part: Expr) -> bool:
    if isinstance(part, Const):
        return abs(part.value) < _LARGEST
    if not isinstance(part, Call):
        return isinstance(part, Position | ReduceIndex | Symbol)
    if part.function == "mul":
        return not all(map(_varies, part.args))
    return part.function in ("add", "sub", "neg", "floordiv", "ceildiv", "mod", "min", "max")


class Box:
    """Each key of `extents` runs from 0 up to its value, exclusive. Other positions may be anywhere."""

    def __init__(self, extents: Mapping[Expr, Expr]) -> None:
        self._extents = extents
        sizes = ((index, as_int(extent)) for index, extent in extents.items())
        self._variables = {index: Var(f"v{k:03}", size) for k, (index, size) in enumerate(sizes) if size}
        self._indices = {variable: index for index, variable in self._variables.items()}

    def simplified(self, index: Expr) -> Expr:
        """In a form that most equal indices share."""
        if not isinstance(index, Call) or not (is_short(index) and is_arithmetic(index)):
            return index
        shorter = substitute(simplify(substitute(index, self._variables)), self._indices)
        return shorter if is_arithmetic(shorter) else index

    def is_within(self, index: Expr, size: Expr) -> bool:
        """True only if the index is from 0 up to `size`, exclusive, everywhere and at all sizes."""
        low, high = self._end(index, -1), self._end(index, 1)
        return low is not None and high is not None and min(bounds(low)[0], bounds(size - 1 - high)[0]) >= 0

    def _end(self, index: Expr, side: int) -> Expr | None:
        """A limit in terms of sizes alone: from above if `side` is 1, and from below if it is -1."""
        if not is_arithmetic(index):
            return self._end_of_atom(index, side)
        form = linear(index)
        total: Expr = Const(form.constant)
        for atom, factor in form.terms.items():
            if (end := self._end_of_atom(atom, side if factor > 0 else -side)) is None:
                return None
            total += end * factor
        return total

    def _end_of_atom(self, atom: Expr, side: int) -> Expr | None:
        if atom in self._extents:
            return self._extents[atom] - 1 if side > 0 else ZERO
        if is_arithmetic(atom) and not _varies(atom):
            return atom
        if not isinstance(atom, Call) or atom.dtype is not DType.INT64:
            return None
        divisor = max(as_int(atom.args[-1]) or 0, 0)
        if atom.function == "mod" and divisor:
            return Const(divisor - 1) if side > 0 else ZERO
        if atom.function == "floordiv" and divisor:
            return (end := self._end(atom.args[0], side)) and end // divisor
        if atom.function not in ("min", "max"):
            return None
        ends = [end for arg in atom.args if (end := self._end(arg, side))]
        if len(ends) == 2:
            return call(atom.function, *ends)
        return ends[0] if ends and (atom.function == "min") == (side > 0) else None
