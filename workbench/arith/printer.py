"""Expressions as text, and the repeated parts that a printer should give names to.

>>> from workbench.arith.expr import call
>>> rows = call("ceildiv", Symbol("M") * Symbol("N"), 128)
>>> format_expr(rows), format_extent(rows)
('ceildiv(M * N, 128)', '⌈M·N/128⌉')
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from workbench.arith.expr import COMPARISONS, Call, Const, Expr, IndexVar, Symbol, Var, find, walk
from workbench.arith.primitives import PRIMITIVES

_INFIX = {name: primitive.infix for name, primitive in PRIMITIVES.items() if primitive.infix}


def format_expr(expr: Expr, spell: Callable[[Expr], str | None] | None = None, above: int = 0) -> str:
    """`spell` may give the text of any subexpression, and must for leaves other than scalars.

    The result is in brackets if it binds less tightly than `above`.
    """
    if spell and (text := spell(expr)) is not None:
        return text
    if isinstance(expr, Const):
        return repr(expr.value)
    if isinstance(expr, Symbol | Var | IndexVar):
        return expr.name
    if not isinstance(expr, Call):
        return repr(expr)
    if expr.function in _INFIX:
        operator, precedence = _INFIX[expr.function]
        # Comparisons would chain if the left one lost its brackets.
        left = format_expr(expr.args[0], spell, precedence + (expr.function in COMPARISONS))
        text = f"{left} {operator} {format_expr(expr.args[1], spell, precedence + 1)}"
        return f"({text})" if precedence < above else text
    name = expr.dtype.value if expr.function == "cast" else expr.function
    return f"{name}({', '.join(format_expr(arg, spell) for arg in expr.args)})"


def format_extent(extent: Expr) -> str:
    """A quotient inside a product is in brackets, since `N // 4·8` would read as a division by 32."""
    quotients = (call for call in find(Call, extent) if call.function in ("floordiv", "mod"))
    divisors = {quotient.args[1] for quotient in quotients}

    def divisor(expr: Expr) -> str:
        text = format_expr(expr, spell)
        return f"({text})" if isinstance(expr, Call) and expr.function != "ceildiv" else text

    def spell(expr: Expr) -> str | None:
        if isinstance(expr, Call) and expr.function == "mul":
            product = "·".join(format_expr(arg, spell, 6) for arg in expr.args)
            return f"({product})" if expr in divisors else product
        if isinstance(expr, Call) and expr.function == "ceildiv":
            return f"⌈{format_expr(expr.args[0], spell, 6)}/{divisor(expr.args[1])}⌉"
        return None

    return format_expr(extent, spell)


LONGEST_REPEAT = 200  # operations; written out each time, longer parts could fill the memory


def repeated_parts(formulas: Sequence[Expr], least: int) -> dict[Expr, int]:
    """The common subexpressions of over `least` operations, each with its size, inner ones first.

    Inlining a chain of stages may double their number at each stage. Once a part is found, it counts as a
    single operation of the parts around it.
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
