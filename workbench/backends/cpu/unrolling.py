"""How much code it takes to write a loop out."""

from __future__ import annotations

import math

from workbench.arith.expr import FLOAT_FUNCTIONS, Call, Expr, walk
from workbench.backends.cpu.facts import stride
from workbench.backends.cpu.patterns import Lanes
from workbench.ir.domain import ParallelType
from workbench.lower.kernel_ir import Cell, For, If, Statement, expressions

_POLYNOMIAL = 6
_LANES_MOVED_SINGLY = 4  # so many cost as much as one whole vector


def unrolled_size(statement: Statement, lanes: Lanes) -> int:
    """In accesses to whole vectors."""
    if isinstance(statement, For):
        is_lanes = statement.parallel is ParallelType.VECTORIZE
        inner = (*lanes, statement.var) if is_lanes else lanes
        return (1 if is_lanes else statement.var.extent) * sum(
            unrolled_size(s, inner) for s in statement.body
        )
    if isinstance(statement, If):  # and once for the edge
        return 1 + 2 * sum(unrolled_size(inner, lanes) for inner in statement.body + statement.otherwise)
    return sum(_size(expr, lanes) for expr in walk(*expressions(statement)))


def _size(expr: Expr, lanes: Lanes) -> int:
    if isinstance(expr, Cell):
        steps = {stride(expr.index, lane) for lane in lanes}
        is_whole = None not in steps and (steps <= {0} or not steps.isdisjoint((1, -1)))
        return 1 if is_whole else 1 + math.prod(lane.extent for lane in lanes) // _LANES_MOVED_SINGLY
    return _POLYNOMIAL if isinstance(expr, Call) and expr.function in FLOAT_FUNCTIONS else 0
