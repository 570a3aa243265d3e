"""Choosing what a kernel's vector lanes are, so that they lie side by side in memory."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from workbench.arith.expr import Var
from workbench.backends.cpu.dependence import is_independent
from workbench.backends.cpu.facts import accesses, stride, synchronises, variables
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Body, Cell, For

_WIDEST_GROUP = 16
_REGISTERS = 4  # so many vectors in flight hide the latency of a chain of arithmetic


@dataclass(frozen=True, slots=True)
class Layout:
    """The lanes are up to `threads` steps of the thread index `axis`, times the steps of loops of `group`.

    Without an axis, threads take turns and each vectorises its own loops.
    """

    axis: Var | None
    group: int
    threads: int
    widest: int

    def may_be_lanes(self, loop: For) -> bool:
        return self.axis is None or loop.var.extent == self.group


def choose_layout(body: Body, axes: list[Var], register_lanes: int) -> Layout:
    """Each access votes, once for each cell it reaches, for the lanes that would make it contiguous."""
    widest = _REGISTERS * register_lanes
    axes = [axis for axis in axes if axis.extent > 1]
    votes: Counter[tuple[Var | None, int]] = Counter()
    for cell, loops in accesses(body) if axes else ():
        if cell.buffer.memory is not Memory.LOCAL and (wish := _wish(cell, loops, axes)):
            moved_by = variables(cell.index).intersection([*axes, *(loop.var for loop in loops)])
            votes[wish] += math.prod(var.extent for var in moved_by)
    if not votes:
        return Layout(max(axes, key=lambda axis: axis.extent, default=None), 1, register_lanes, widest)
    [((axis, group), _)] = votes.most_common(1)
    return Layout(axis, group, max(widest // group, min(register_lanes, 2 * widest // group)), widest)


def _wish(cell: Cell, loops: tuple[For, ...], axes: list[Var]) -> tuple[Var | None, int] | None:
    along = [loop for loop in loops if stride(cell.index, loop.var) in (1, -1)]
    groups = [1] + [loop.var.extent for loop in along if loop.var.extent <= _WIDEST_GROUP]
    for axis in axes:
        step = abs(stride(cell.index, axis) or 0)
        if step in groups and step * axis.extent >= 4:
            return axis, step
    is_spread = any(stride(cell.index, axis) != 0 for axis in axes)
    free = (loop for loop in along if loop.var.extent >= 8 and not synchronises(loop))
    return (None, 1) if is_spread and any(map(is_independent, free)) else None
