"""Turn block and thread loops into the indices of the launch."""

from __future__ import annotations

from workbench.arith.expr import Expr, Var
from workbench.lower.kernel_ir import (
    LAUNCH_NAMES,
    Body,
    For,
    Launch,
    Statement,
    rewrite_expressions,
    transform,
)


def bind_launch(body: Body, launch: Launch) -> Body:
    """Remove the block and thread loops, whose variables become the indices of the launch.

    Each statement already has the predicate that keeps its thread within the extents of its loops.

    >>> nest = parse_nest('''
    ... for bx in range(4):  # BIDx
    ...   for tx in range(32):  # TIDx
    ...     y[bx * 32 + tx] = x[bx * 32 + tx]''')
    >>> print_nest(bind_launch(nest, Launch((4, 1, 1), (32, 1, 1))))
    y[bx * 32 + tx] = x[bx * 32 + tx]
    """
    indices = {name: launch.var(parallel) for parallel, name in LAUNCH_NAMES.items()}

    def unwrap(statement: Statement) -> Statement | Body:
        return statement.body if isinstance(statement, For) and statement.parallel.is_launch else statement

    def widen(expr: Expr) -> Expr:
        return indices.get(expr.name, expr) if isinstance(expr, Var) else expr

    return rewrite_expressions(transform(body, unwrap), widen)
