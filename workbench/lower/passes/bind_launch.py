"""Turn block and thread loops into the indices of the launch."""

from __future__ import annotations

from workbench.arith.expr import Expr, Var, rewrite
from workbench.lower.kernel_ir import LAUNCH_NAMES, Body, For, Launch, Statement, map_bodies, map_expressions


def bind_launch(body: Body, launch: Launch) -> Body:
    """Each statement already tests that its thread is within the extents of its loops."""
    indices = {name: launch.var(parallel) for parallel, name in LAUNCH_NAMES.items()}

    def widen(expr: Expr) -> Expr:
        return indices.get(expr.name, expr) if isinstance(expr, Var) else expr

    return map_expressions(_unwrap(body), lambda expr: rewrite(expr, widen))


def _unwrap(body: Body) -> Body:
    result: list[Statement] = []
    for statement in (map_bodies(statement, _unwrap) for statement in body):
        is_launch = isinstance(statement, For) and statement.parallel.is_launch
        result += statement.body if isinstance(statement, For) and is_launch else [statement]
    return tuple(result)
