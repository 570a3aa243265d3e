"""Turn block and thread loops into the indices of the launch."""

from __future__ import annotations

from workbench.arith.expr import Expr, Var
from workbench.lower import kernel_ir as kir


def bind_launch(body: kir.Body, launch: kir.Launch) -> kir.Body:
    """Remove the block and thread loops, whose variables become the indices of the launch.

    Each statement already has the predicate that keeps its thread within the extents of its loops.

    >>> nest = parse_nest('''
    ... for bx in range(4):  # BIDx
    ...   for tx in range(32):  # TIDx
    ...     y[bx * 32 + tx] = x[bx * 32 + tx]''')
    >>> print_nest(bind_launch(nest, kir.Launch((4, 1, 1), (32, 1, 1))))
    y[bx * 32 + tx] = x[bx * 32 + tx]
    """
    indices = {name: launch.var(parallel) for parallel, name in kir.LAUNCH_NAMES.items()}

    def unwrap(loop: kir.Statement) -> kir.Statement | kir.Body:
        return loop.body if isinstance(loop, kir.For) and loop.parallel.is_launch else loop

    def widen(expr: Expr) -> Expr:
        return indices.get(expr.name, expr) if isinstance(expr, Var) else expr

    return kir.rewrite_expressions(kir.transform(body, unwrap), widen)
