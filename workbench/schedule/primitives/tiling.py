"""TVM's and Halide's shorthands for splits, merges and reorders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, refusal
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.loops import MergeAxes, Reorder, SplitAxis


@dataclass(frozen=True, slots=True)
class Tile(Composite):
    """Split each axis. The places that the halves take are given to all outer halves, then to all inner."""

    kind = "tile"
    tensor: TensorId
    axes: tuple[int, ...]
    factors: tuple[Expr, ...]

    def expand(self, state: State) -> Sequence[Step]:
        tensor = state[self.tensor]
        axes = _distinct(tensor, self.axes, "tile")
        if len(axes) != len(self.factors):
            message = f"Cannot tile axes {list(self.axes)} of {tensor.name}: give one factor for each."
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
        pairs = sorted(zip(axes, self.factors, strict=True), key=lambda pair: -pair[0])
        outer = [axis + sum(other < axis for other in axes) for axis in axes]
        halves = [*outer, *(place + 1 for place in outer)]
        moves = tuple(zip(halves, sorted(halves), strict=True))
        return [*(SplitAxis(tensor.id, axis, factor) for axis, factor in pairs), Reorder(tensor.id, moves)]


@dataclass(frozen=True, slots=True)
class Fuse(Composite):
    """Make one loop of several, listed outermost first. It takes the place of whichever came first."""

    kind = "fuse"
    variadic = "axes"
    tensor: TensorId
    axes: tuple[int, ...]

    def expand(self, state: State) -> Sequence[Step]:
        merged, *rest = _distinct(state[self.tensor], self.axes, "fuse")
        steps = []
        while rest:
            steps.append(MergeAxes(self.tensor, merged, inner := rest.pop(0)))
            merged, removed = sorted((merged, inner))
            rest = [axis - (axis > removed) for axis in rest]
        return steps


def _distinct(tensor: Tensor, axes: Sequence[int], action: str) -> list[int]:
    places = [tensor.loop_index(axis) for axis in axes]
    if not places or len(set(places)) < len(places):
        message = f"Cannot {action} axes {list(axes)} of {tensor.name}: name one or more axes, each once."
        raise refusal(Kind.REPEATED_AXIS if places else Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
    return places
