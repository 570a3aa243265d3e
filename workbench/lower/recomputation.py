"""How many times a stage computes each of its elements, counted from its loops without running it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.ir.scalars import FALSE, Expr, Var, all_of, conjuncts
from workbench.lower.binding import dense_strides
from workbench.lower.kernel import LAUNCH_NAMES
from workbench.lower.plan import Plan
from workbench.lower.proof import all_points, evaluate_at, variables_of, volume
from workbench.lower.stages import Stage

_MOST_POINTS = 1 << 22
_SAMPLE = 1 << 16


def recomputation(plan: Plan, stage: Stage) -> float | None:
    """The average over the elements that are computed at all. None if there are none."""
    shape = plan.binding.stored_shape(stage.tensor)
    if stage.result_test == FALSE or 0 in shape:
        return None
    crew = plan.crews[stage].result[plan.state.memory(stage.tensor)]
    skipped = (*stage.reduction_loops, *plan.nest.late_loops[stage])
    serial = [loop.var for loop in plan.nest.loops_round(stage) if loop.is_serial and loop not in skipped]
    # Threads that reduce an element together compute it once between them.
    apart = (p for p in LAUNCH_NAMES if all(loop.parallel is not p for loop in stage.reduction_loops))
    launched = [index for index in map(crew.index, apart) if isinstance(index, Var)]
    tests = conjuncts(stage.result_test)
    sizes = [span.last - span.first + 1 for span in stage.region.spans] if stage.region else shape
    factor = 1.0
    for group in _tied([*serial, *launched], [*tests, *stage.element]):
        axes = [axis for axis, index in enumerate(stage.element) if variables_of(index) & group]
        test = all_of(test for test in tests if variables_of(test) & group)
        variables = sorted(group, key=lambda var: var.name)
        if axes and volume(group) <= _MOST_POINTS:
            factor *= _counted(variables, test, [stage.element[k] for k in axes], [shape[k] for k in axes])
        else:
            factor *= _passing(variables, test) / math.prod(sizes[axis] for axis in axes)
    return factor or None


def _tied(variables: Sequence[Var], exprs: Sequence[Expr]) -> list[frozenset[Var]]:
    """The variables, in groups that no expression connects, so that their counts multiply."""
    groups = [frozenset([var]) for var in variables]
    for used in filter(None, map(variables_of, exprs)):
        joined = used.union(*(group for group in groups if group & used))
        groups = [*(group for group in groups if not group & used), joined]
    return groups


def _holding(test: Expr, points: dict[Expr, Any]) -> Any:
    return np.broadcast_to(evaluate_at(test, points), next(iter(points.values())).shape)


def _counted(variables: Sequence[Var], test: Expr, element: Sequence[Expr], shape: Sequence[int]) -> float:
    def numbers() -> Iterator[Any]:
        for points in all_points(variables):
            parts = zip(element, dense_strides(shape), strict=True)
            yield sum(evaluate_at(index, points) * stride for index, stride in parts)[_holding(test, points)]

    computed = np.concatenate(list(numbers()))
    return computed.size / max(np.unique(computed).size, 1)


def _passing(variables: Sequence[Var], test: Expr) -> float:
    """How many points pass the test. Of very many, a sample is tried."""
    if volume(variables) <= _MOST_POINTS:
        return sum(int(_holding(test, points).sum()) for points in all_points(variables))
    rng = np.random.default_rng(0)
    sample: dict[Expr, Any] = {var: rng.integers(var.extent, size=_SAMPLE) for var in variables}
    return float(_holding(test, sample).mean()) * volume(variables)
