"""Which sums the compiler could fuse with a product, and so round differently from the other back ends.

Fused, `x * s - max(x * s)` is the rounding error of the product instead of 0. For a row that is masked with
the lowest float32, that error is about 1e30, and its softmax is NaN.
"""

from __future__ import annotations

from workbench.arith.expr import Call, Expr, walk
from workbench.lower.kernel_ir import Body, Buffer, Cell, Store, VectorCopy, expressions, statements

_PASSING_ON = frozenset({"neg", "abs", "min", "max", "where", "cast"})


def fusable_sums(body: Body) -> set[Expr]:
    """The additions and subtractions with an operand that may be a product, except a reduction's own."""
    inside = list(statements(body))
    stores = [s for s in inside if isinstance(s, Store)]
    writes = [(cell.buffer, value) for s in stores for cell, value in zip(s.cells, s.values, strict=True)]
    writes += [(s.target.buffer, s.source) for s in inside if isinstance(s, VectorCopy)]
    holders: set[Buffer] = set()  # the compiler sees through registers, and often through memory
    while found := {b for b, value in writes if b not in holders and _may_be_product(value, holders)}:
        holders |= found
    parts = walk(*(expr for statement in inside for expr in expressions(statement)))
    sums = (x for x in parts if isinstance(x, Call) and x.function in ("add", "sub") and x.dtype.is_float)
    fusable: set[Expr] = {x for x in sums if any(_may_be_product(arg, holders) for arg in x.args)}
    return fusable.difference(*(store.running_sums for store in stores))


def _may_be_product(value: Expr, holders: set[Buffer]) -> bool:
    """A library function counts as one, since many end with a multiplication."""
    pending, seen = [value], set[Expr]()
    while pending:
        if (expr := pending.pop()) in seen or not expr.dtype.is_float:
            continue
        seen.add(expr)
        if isinstance(expr, Cell) and expr.buffer in holders:
            return True
        if isinstance(expr, Call) and expr.function in _PASSING_ON:
            pending += expr.args
        elif isinstance(expr, Call) and expr.function not in ("add", "sub"):
            return True
    return False
