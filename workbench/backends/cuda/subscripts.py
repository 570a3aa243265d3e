"""Subscripts in the form that a GPU addresses memory: a base in a register, plus a constant."""

from __future__ import annotations

from workbench.arith.expr import Expr, Var, find, rewrite
from workbench.arith.prover import is_static
from workbench.arith.simplify import Linear, linear
from workbench.backends.cuda.expressions import fits_32_bits
from workbench.lower.kernel_ir import LAUNCH_NAMES, Body, Cell, map_expressions

_LAUNCH_NAMES = frozenset(LAUNCH_NAMES.values())


def with_bases(body: Body) -> tuple[Body, set[Expr]]:
    """Each index as `base + rest`, where the base is all that stays the same for a thread. And the bases.

    Only the base is narrowed to 32 bits. Once a loop is unrolled, the rest is the instruction's own offset.
    """
    bases: set[Expr] = set()

    def regroup(expr: Expr) -> Expr:
        if not isinstance(expr, Cell) or not is_static(expr.index):
            return expr
        whole = linear(expr.index)
        steady = Linear({atom: k for atom, k in whole.terms.items() if _is_steady(atom)})
        base, rest = steady.expr(), whole - steady
        if not steady.terms or not fits_32_bits(base):
            return expr
        bases.add(base)
        for atom, k in sorted(rest.terms.items(), key=lambda term: -abs(term[1])):
            term = atom if abs(k) == 1 else atom * abs(k)
            base = base + term if k > 0 else base - term
        if rest.constant:
            base = base + rest.constant if rest.constant > 0 else base - -rest.constant
        return Cell(expr.buffer, base)

    return map_expressions(body, lambda expr: rewrite(expr, regroup)), bases


def _is_steady(atom: Expr) -> bool:
    return all(var.name in _LAUNCH_NAMES for var in find(Var, atom))
