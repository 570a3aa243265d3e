"""Choosing the loops that become lanes, in code whose threads do not."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.backends.cpu.dependence import is_independent
from workbench.backends.cpu.facts import allocated_in
from workbench.backends.cpu.lanes import as_lanes, has_lanes, in_runs, innermost, is_contiguous
from workbench.ir.axes import ParallelType
from workbench.ir.scalars import Var
from workbench.lower.kernel import Body, For, If, statements

_FEWEST_LANES = 4
_MOST_PRIVATE_CELLS = 256


def vectorise_loops(body: Body, widest: int) -> Body:
    passed_over = set(_inside_better_loops(body))

    def suits(loop: For) -> bool:
        return loop.var not in passed_over and _pays(loop) and is_independent(loop)

    def change(loop: For) -> Body:
        return in_runs(loop.var, loop.body, _width(loop, widest), _as_run)

    return innermost(body, suits, change)


def _as_run(lane: Var, body: Body) -> Body:
    return (as_lanes(lane, body),) if lane.extent > 1 else body


def _pays(loop: For) -> bool:
    is_asked = loop.parallel is ParallelType.VECTORIZE
    return is_asked or (loop.var.extent >= _FEWEST_LANES and is_contiguous(loop))


def _width(loop: For, widest: int) -> int:
    """Fewer lanes where each keeps many values, which should fit in the registers."""
    kept = max((buffer.size for buffer in allocated_in(loop.body)), default=1)
    return widest // (1 if kept <= 2 else 2 if kept <= 6 else 4)


def _inside_better_loops(body: Body) -> Iterator[Var]:
    """The loops that only step through the scratch space of a loop that steps through memory."""
    for statement in body:
        if isinstance(statement, If):
            yield from _inside_better_loops(statement.body + statement.otherwise)
        elif isinstance(statement, For):
            inner = [loop for loop in statements(statement.body) if isinstance(loop, For)]
            if inner and _is_better(statement, inner):
                yield from (loop.var for loop in inner)
            else:
                yield from _inside_better_loops(statement.body)


def _is_better(loop: For, inner: list[For]) -> bool:
    own = allocated_in(loop.body)
    return (
        loop.var.extent >= 2 * _FEWEST_LANES
        and sum(buffer.size for buffer in own) <= _MOST_PRIVATE_CELLS
        and not has_lanes(loop.body)
        and is_contiguous(loop, own)
        and not any(_pays(other) and is_contiguous(other, own) and is_independent(other) for other in inner)
        and is_independent(loop)
    )
