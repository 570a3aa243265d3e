"""Works out the splits and merges by which some counters make up the indices along some axes.

`i0 * 4 + i1` is a split, and `f // 9` beside `f % 9` a merge. To find them is also to prove that no element
is visited twice, and to learn each counter from the indices.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations

from workbench.arith.evaluate import fold
from workbench.arith.expr import ZERO, Call, Const, Expr, IndexVar, Symbol, call, find, walk
from workbench.arith.interval import can_prove
from workbench.arith.simplify import Linear, linear, simplify

_MOST_TRANSFORMS = 150


@dataclass(frozen=True, eq=False)
class Piece:
    """An axis on the way: `made` from the counters, and `known` from the indices."""

    made: Expr
    known: Expr
    length: Expr


@dataclass(frozen=True)
class Transform:
    """A split has two outputs, and its factor is the length of the second."""

    inputs: tuple[Piece, ...]
    outputs: tuple[Piece, ...]


@dataclass
class Digits:
    roots: list[Piece]
    transforms: list[Transform] = field(default_factory=list)
    leaves: dict[IndexVar, Piece] = field(default_factory=dict)
    fixed: list[Piece] = field(default_factory=list)  # in which no counter has a part
    limits: list[Expr] = field(default_factory=list)  # the indices are reached only where these hold
    is_plain: bool = True  # splits and merges are all there is to it

    @property
    def counters(self) -> dict[IndexVar, Expr]:
        return {var: piece.known for var, piece in self.leaves.items()}

    @property
    def inner(self) -> list[Piece]:
        """Those that would run into another element if they overran."""
        return [transform.outputs[-1] for transform in self.transforms if len(transform.inputs) == 1]


def decompose(roots: Sequence[Piece]) -> Digits | None:
    digits = Digits([Piece(simplify(root.made), root.known, root.length) for root in roots])
    pieces = list(digits.roots)
    while pieces and len(digits.transforms) < _MOST_TRANSFORMS:
        if transform := _merge(pieces):
            pieces = [piece for piece in pieces if piece not in transform.inputs] + [*transform.outputs]
            digits.transforms.append(transform)
            continue
        piece = next((piece for piece in pieces if not _is_digit(piece.made)), None)
        if piece is None:
            piece = next((piece for piece in pieces if _whole(piece)), None)
        if piece is None or (rest := _unpack(piece, digits)) is None:
            return None
        at = pieces.index(piece)
        pieces[at : at + 1] = rest
    return None if pieces else digits


def _is_digit(expr: Expr) -> bool:
    """It can only be undone by a merge."""
    return isinstance(expr, Call) and expr.function in ("floordiv", "mod")


def _whole(piece: Piece) -> Expr | None:
    """`x`, for `x % n` along an axis of `n`."""
    made = piece.made
    return (
        made.args[0]
        if isinstance(made, Call) and made.function == "mod" and made.args[1] == piece.length
        else None
    )


def _divisions(*exprs: Expr) -> int:
    return sum(_is_digit(part) for part in walk(*exprs))


def _merge(pieces: Sequence[Piece]) -> Transform | None:
    for outer, inner in permutations([piece for piece in pieces if _divisions(piece.made)], 2):
        whole = _whole(inner)
        if whole is None:
            continue
        made = simplify(outer.made * inner.length + inner.made)
        if outer.made == Call("floordiv", (whole, inner.length), whole.dtype):
            made = whole
        if _divisions(made) < _divisions(outer.made, inner.made) and not _is_lopsided(made, outer, inner):
            known = outer.known * inner.length + inner.known
            return Transform((outer, inner), (Piece(made, known, fold("mul", outer.length, inner.length)),))
    return None


def _is_lopsided(made: Expr, outer: Piece, inner: Piece) -> bool:
    """The outer has a term that is no part of the merged counter, and must be split off first."""
    return inner.made in linear(made).terms or bool(
        set(find(IndexVar, outer.made)) - set(find(IndexVar, made))
    )


def _unpack(piece: Piece, digits: Digits) -> list[Piece] | None:
    """What is left to explain of a piece, after one step."""
    sum_ = linear(piece.made)
    if (whole := _whole(piece)) is not None:
        inner = Piece(whole, piece.known, piece.length)
        digits.transforms.append(Transform((piece,), (inner,)))
        return [inner]
    if not find(IndexVar, piece.made):
        digits.fixed.append(piece)
        digits.limits.append(call("eq", piece.known, piece.made))
        return []
    if isinstance(piece.made, IndexVar):
        if piece.made in digits.leaves:  # a diagonal
            digits.limits.append(call("eq", piece.known, digits.leaves[piece.made].known))
            digits.is_plain = False
        digits.leaves.setdefault(piece.made, piece)
        digits.limits.append(piece.known < piece.made.extent)
        return []
    moving = {atom: k for atom, k in sum_.terms.items() if find(IndexVar, atom)}
    offset, sign = (sum_ - Linear(moving)).expr(), -1 if all(k < 0 for k in moving.values()) else 1
    if offset != ZERO or sign < 0:
        known = (piece.known - offset) * sign
        digits.limits.append(known >= 0)
        digits.is_plain = False
        return [Piece((Linear(moving) * sign).expr(), known, piece.length)]
    factor = max(moving.values())
    if min(moving.values()) < 0 or factor == 1:
        return None
    top, rest = sum_.divide(factor)
    outer = Piece(top.expr(), piece.known // factor, fold("ceildiv", piece.length, Const(factor)))
    inner = Piece(rest.expr(), piece.known % factor, Const(factor))
    digits.transforms.append(Transform((piece,), (outer, inner)))
    return [outer, inner]


def always(condition: Expr) -> bool:
    """Whether it holds for all values of its counters, at all sizes. A symbol in a length is a size."""
    return can_prove(condition, sizes=find(Symbol, *(var.extent for var in find(IndexVar, condition))))
