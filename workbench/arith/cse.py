"""The parts that a formula repeats. Inlining a chain of stages may double their number at each stage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from workbench.arith.expr import Expr, walk

LONGEST_REPEAT = 200  # operations; written out each time, longer parts could fill the memory


def repeated_parts(formulas: Sequence[Expr], least: int) -> dict[Expr, int]:
    """Those of over `least` operations that are used twice or more, each with that size, inner ones first.

    One such part counts as a single operation of those round it.
    """
    uses = Counter(child for expr in walk(*formulas) for child in expr.children)
    sizes: dict[Expr, int] = {}
    found: dict[Expr, int] = {}

    def size(expr: Expr) -> int:
        if expr not in sizes:
            sizes[expr] = sum(map(size, expr.children)) + bool(expr.children)
            if uses[expr] > 1 and sizes[expr] > least:
                found[expr], sizes[expr] = sizes[expr], 1
        return sizes[expr]

    for formula in formulas:
        size(formula)
    return found
