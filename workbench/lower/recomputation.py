"""How many times a stage computes each of its elements, counted from its loops without running it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.arith.expr import FALSE, TRUE, Expr, Var, all_of, conjuncts
from workbench.arith.prover import all_points, evaluate_at, variables_of, volume
from workbench.lower.binding import dense_strides
from workbench.lower.kernel_ir import LAUNCH_NAMES
from workbench.lower.plan.allocation import offset
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Stage

_SAMPLE = 1 << 16


def recomputation(plan: Plan, stage: Stage, most_points: int) -> tuple[float | None, bool]:
    """The average over the elements that are computed, if any, and whether that is only an estimate.

    It is where loops that depend on each other have over `most_points` iterations between them.
    """
    shape = plan.binding.stored_shape(stage.tensor)
    if stage.write_predicate == FALSE or 0 in shape:
        return None, False
    threads = plan.thread_predicates[stage].write[plan.state.memory(stage.tensor)]
    skipped = (*stage.reduction_loops, *plan.nest.late_loops[stage])
    serial = [loop.var for loop in plan.nest.loops_around(stage) if loop.is_serial and loop not in skipped]
    # Threads that reduce an element together compute it once between them.
    apart = (p for p in LAUNCH_NAMES if all(loop.parallel is not p for loop in stage.reduction_loops))
    launched = [index for index in map(threads.index, apart) if isinstance(index, Var)]
    tests = conjuncts(stage.write_predicate)
    sizes = [span.last - span.first + 1 for span in stage.region.spans] if stage.region else shape
    factor, is_estimate = 1.0, False
    for group in _tied([*serial, *launched], [*tests, *stage.element]):
        axes = [axis for axis, index in enumerate(stage.element) if variables_of(index) & group]
        test = all_of(test for test in tests if variables_of(test) & group)
        variables = sorted(group, key=lambda var: var.name)
        is_large = volume(group) > most_points
        is_estimate |= is_large and (test != TRUE or bool(axes and stage.region))
        if axes and not is_large:
            factor *= _counted(variables, test, [stage.element[k] for k in axes], [shape[k] for k in axes])
        else:
            factor *= _passing(variables, test, is_large) / math.prod(sizes[axis] for axis in axes)
    return factor or None, is_estimate


def _tied(variables: Sequence[Var], exprs: Sequence[Expr]) -> list[frozenset[Var]]:
    """The variables, in groups that no expression connects, so that their counts multiply."""
    groups = [frozenset([var]) for var in variables]
    for used in filter(None, map(variables_of, exprs)):
        joined = used.union(*(group for group in groups if group & used))
        groups = [*(group for group in groups if not group & used), joined]
    return groups


def _at(expr: Expr, points: dict[Expr, Any]) -> Any:
    return np.broadcast_to(evaluate_at(expr, points), next(iter(points.values())).shape)


def _counted(variables: Sequence[Var], test: Expr, element: Sequence[Expr], shape: Sequence[int]) -> float:
    number = offset(element, dense_strides(shape))
    chunks = (_at(number, points)[_at(test, points)] for points in all_points(variables))
    computed = np.sort(np.concatenate(list(chunks)))
    return computed.size / (1 + int(np.count_nonzero(np.diff(computed))))


def _passing(variables: Sequence[Var], test: Expr, is_sampled: bool) -> float:
    """How many points pass the test."""
    if not is_sampled:
        return sum(int(_at(test, points).sum()) for points in all_points(variables))
    rng = np.random.default_rng(0)
    sample: dict[Expr, Any] = {var: rng.integers(var.extent, size=_SAMPLE) for var in variables}
    return float(_at(test, sample).mean()) * volume(variables)
