"""Showing that conditions on integers cannot all hold, by Fourier-Motzkin elimination.

Each atom is an unknown, tied to its arguments by inequalities. The time does not grow with the extents.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Const, Expr, IndexVar, as_int, call
from workbench.arith.simplify import Linear, bounds, linear

_MOST_ROWS = 400
_MOST_CASES = 300

_Terms = tuple[tuple[int, int], ...]  # (unknown, coefficient), sorted
_Rows = dict[_Terms, int]  # each says that the terms plus the constant are at least 0
_Row = tuple[dict[int, int], int]
_Claim = Linear | tuple[list["_Claim"], ...]  # `Linear >= 0`, or cases of which one holds whole


class _Contradiction(Exception):
    pass


def is_impossible(conditions: Iterable[Expr]) -> bool:
    """Whether no integers meet all the conditions. True is a proof, and False says nothing.

    >>> i = IndexVar("i", Const(100))
    >>> is_impossible([i * 4 > 9, i * 4 < 12]), is_impossible([i * 4 > 9, i * 4 < 13])
    (True, False)
    """
    return _Search().refutes({}, frozenset(), [], [claim for c in conditions for claim in _claims(c, True)])


def _claims(condition: Expr, holds: bool) -> list[_Claim]:
    """What follows from a condition, or from its opposite."""
    if isinstance(condition, Const):
        return [] if bool(condition.value) == holds else [Linear({}, -1)]
    if not isinstance(condition, Call):
        return []
    function, args = condition.function, condition.args
    if function == "not":
        return _claims(args[0], not holds)
    if function in ("and", "or"):
        first, second = (_claims(arg, holds) for arg in args)
        return first + second if (function == "and") == holds else [(first, second)]
    if function not in ("lt", "le", "eq", "ne") or args[0].dtype is not DType.INT64:
        return []
    gap, one = linear(args[1]) - linear(args[0]), Linear({}, 1)
    if function in ("lt", "le"):
        slack = gap - one if function == "lt" else gap
        return [slack if holds else slack * -1 - one]
    return [gap, gap * -1] if (function == "eq") == holds else [([gap - one], [gap * -1 - one])]


def _meaning(atom: Expr) -> Iterator[_Claim]:
    """The inequalities that tie an unknown to its bounds and to its arguments."""
    own, (low, high) = Linear({atom: 1}), bounds(atom)
    yield from ((own - Linear({}, int(end))) * k for end, k in ((low, 1), (high, -1)) if math.isfinite(end))
    if isinstance(atom, IndexVar):
        yield linear(atom.extent) - own - Linear({}, 1)
    if not isinstance(atom, Call):
        return
    function, args = atom.function, atom.args
    divisor = as_int(args[-1]) or 0
    if function == "floordiv" and divisor > 0:
        rest = linear(args[0]) - own * divisor
        yield from (rest, Linear({}, divisor - 1) - rest)
    elif function == "mod" and divisor > 0:
        gap = linear(args[0]) - linear(args[0] // divisor) * divisor - own
        yield from (gap, gap * -1)
    elif function in ("min", "max", "abs"):
        sides = (args[0], -args[0]) if function == "abs" else args
        gaps = [(linear(side) - own) * (1 if function == "min" else -1) for side in sides]
        yield from gaps
        yield [gaps[0] * -1], [gaps[1] * -1]
    elif function == "where":
        yield tuple(
            [*_claims(args[0], holds), *_claims(call("eq", atom, side), True)]
            for holds, side in ((True, args[1]), (False, args[2]))
        )


class _Search:
    def __init__(self) -> None:
        self._numbers: dict[Expr, int] = {}
        self._cases_left = _MOST_CASES

    def refutes(
        self,
        rows: _Rows,
        known: frozenset[Expr],
        choices: Sequence[tuple[list[_Claim], ...]],
        claims: Sequence[_Claim],
    ) -> bool:
        rows, atoms, choices, pending = dict(rows), set(known), list(choices), list(claims)
        self._cases_left -= 1
        try:
            for claim in pending:  # which grows
                if not isinstance(claim, Linear):
                    choices.append(claim)
                    continue
                terms = {self._numbers.setdefault(a, len(self._numbers)): k for a, k in claim.terms.items()}
                _add(rows, terms, claim.constant)
                pending += [fact for atom in claim.terms if atom not in atoms for fact in _meaning(atom)]
                atoms.update(claim.terms)
            _eliminate(rows)
        except _Contradiction:
            return True
        if not choices or self._cases_left <= 0:
            return False
        return all(self.refutes(rows, frozenset(atoms), choices[1:], case) for case in choices[0])


def _add(rows: _Rows, terms: dict[int, int], constant: int) -> None:
    """Dividing by the common factor rounds the constant down, as only integers allow."""
    factor = math.gcd(*terms.values())
    if factor == 0:
        if constant < 0:
            raise _Contradiction
        return
    key = tuple(sorted((unknown, k // factor) for unknown, k in terms.items() if k))
    rows[key] = min(constant // factor, rows.get(key, constant // factor))


def _eliminate(rows: _Rows) -> None:
    while rows and len(rows) <= _MOST_ROWS:
        unknown = _cheapest(rows)
        lower, upper, rest = list[_Row](), list[_Row](), _Rows()
        for key, constant in rows.items():
            if unknown in (terms := dict(key)):
                (lower if terms[unknown] > 0 else upper).append((terms, constant))
            else:
                rest[key] = constant
        for a, a_constant in lower:
            for b, b_constant in upper:
                m, n = -b[unknown], a[unknown]
                joined = {x: a.get(x, 0) * m + b.get(x, 0) * n for x in a.keys() | b.keys()}
                _add(rest, joined, a_constant * m + b_constant * n)
        rows = rest


def _cheapest(rows: _Rows) -> int:
    """The unknown that makes fewest rows, among those whose going loses no fact about integers, if any."""
    sides: dict[int, tuple[list[int], list[int]]] = {}
    for key in rows:
        for unknown, k in key:
            sides.setdefault(unknown, ([], []))[k < 0].append(abs(k))

    def cost(unknown: int) -> tuple[bool, int]:
        lower, upper = sides[unknown]
        is_exact = max(lower, default=1) == 1 or max(upper, default=1) == 1
        return not is_exact, len(lower) * len(upper) - len(lower) - len(upper)

    return min(sides, key=cost)
