"""Sliding windows: what a buffer that outlives an iteration still holds, and how small it can be.

An element is old if it was in the window of an earlier iteration. By induction it was computed by then.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from workbench.arith.expr import ZERO, Const, Expr, Var, all_of, call, substitute
from workbench.arith.prover import extremes, variables_of
from workbench.arith.simplify import simplify
from workbench.ir.op import Position
from workbench.lower.regions.region import BufferDim, Region, Span, span


@dataclass(frozen=True, slots=True)
class Stuck:
    """A loop along which the window cannot slide."""

    var: Var
    reason: str


def slide(spans: Sequence[Span], loops: Sequence[Var], fixed: Collection[Var]) -> tuple[Region, list[Stuck]]:
    """The region of a stage whose buffer is outside these serial loops, which are among the `fixed`."""
    tests: dict[Var, list[Expr]] = {}
    stuck = []
    for depth, var in enumerate(loops):
        moved = [axis for axis, box in enumerate(spans) if var in variables_of(box.start)]
        if not moved:
            tests[var] = [call("eq", var, 0)]
        elif len(moved) > 1:
            reason = f"it moves along axes {moved[0]} and {moved[1]} at once"
            stuck += [Stuck(var, reason)] if any(spans[axis].extent > 1 for axis in moved) else []
        elif _turns(_steps(spans[moved[0]].start, var, {})):
            stuck.append(Stuck(var, f"it moves back and forth along axis {moved[0]}"))
        elif found := list(_is_new(moved[0], spans[moved[0]], var, loops[depth + 1 :])):
            tests[var] = found
    scope = loops[loops.index(next(iter(tests))) :] if tests else ()
    shelves = tuple(_shelf(box, scope, fixed) for box in spans)
    is_new = all_of(test for found in tests.values() for test in found)
    return Region(tuple(spans), shelves, is_new=is_new, kept_across=tuple(loops), warming=tuple(tests)), stuck


def _before(start: Expr, var: Var, inner: dict[Var, Expr]) -> Expr:
    return simplify(substitute(start, {var: var - 1, **inner}))


def _at_their_ends(loops: Sequence[Var]) -> dict[Var, Expr]:
    return {var: Const(var.extent - 1) for var in loops}


def _steps(start: Expr, var: Var, inner: dict[Var, Expr]) -> tuple[float, float]:
    """How far the window has moved since the last turn of `var`, when the inner loops were at `inner`."""
    return extremes(start - _before(start, var, inner), var >= 1)


def _turns(*steps: tuple[float, float]) -> bool:
    return any(low < 0 for low, _ in steps) and any(high > 0 for _, high in steps)


def _is_new(axis: int, box: Span, var: Var, inner: Sequence[Var]) -> Iterator[Expr]:
    """It is outside the last turn's window: at the same point of the inner loops, and at their end."""
    ends = _at_their_ends([loop for loop in inner if loop in variables_of(box.start)])
    for then in ({}, ends) if ends else ({},):
        low, high = _steps(box.start, var, then)
        if low < box.extent and high > -box.extent:
            offset = Position(axis) - _before(box.start, var, then)
            sides = [*([offset >= box.extent] if high > 0 else []), *([offset < 0] if low < 0 else [])]
            yield reduce(lambda a, b: call("or", a, b), sides, call("eq", var, 0))


def _shelf(box: Span, scope: Sequence[Var], fixed: Collection[Var]) -> BufferDim:
    """A ring will do if the window only goes one way: it then holds an element from first use to last."""
    if variables_of(box.start).isdisjoint(scope):
        return BufferDim(box.start, max(box.extent, 1))
    swept = span([box.each()], [var for var in fixed if var not in scope], box.last + 1)
    steps = []
    for depth, var in enumerate(scope):
        inner = scope[depth + 1 :]
        afresh = substitute(box.start, dict.fromkeys(inner, ZERO))
        steps.append(extremes(afresh - _before(box.start, var, _at_their_ends(inner)), var >= 1))
    ring = 1 << (box.extent - 1).bit_length()  # a power of two, so that the remainder is a mask
    return (
        BufferDim(None, ring)
        if ring < swept.extent and not _turns(*steps)
        else BufferDim(swept.start, swept.extent)
    )
