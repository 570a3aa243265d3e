"""Cursors, as in Exo: handles to loops that stay valid while later steps transform the loop nest."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.transforms import Tail
from workbench.schedule.primitives.loops import MergeAxes, Reorder, SplitAxis

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Cursor:
    """One loop of one tensor. Steps name loops by position, and a cursor finds that in a later state.

    A split forwards a cursor to its outer half, and a merge to the merged loop. A step that hands the loop
    to another tensor, as `cache_before` does, takes the cursor along.

    >>> f = wb.Fusion()
    >>> y = f.output(f.input("x", (4, 6, 8)) + 1)
    >>> cursor = Cursor.at(f._state, y._id, 1)
    >>> _ = y.split(0, 2)  # [2, 2, 6, 8]
    >>> cursor.position(f._state)
    2
    >>> _ = y.merge(2).reorder({2: 0})  # [48, 2, 2]
    >>> cursor.position(f._state)
    0
    """

    tensor: TensorId
    axis: AxisId

    @classmethod
    def at(cls, state: State, tensor: TensorId, position: int) -> Cursor:
        return cls(tensor, state[tensor].loop[state[tensor].loop_index(position)])

    def forward(self, state: State) -> Cursor:
        """The loop that this one has become. It is refused if a step has replaced it, as `propagate` may."""
        is_in_place = self.tensor in state and self.axis in state[self.tensor].axes
        if (owner := self.tensor if is_in_place else state.owners.get(self.axis)) is not None:
            tensor, axis = state[owner], self.axis
            for transform in () if axis in tensor.loop else tensor.history(tensor.loop):
                if axis in transform.inputs:
                    axis = transform.outputs[0]
            if axis in tensor.loop:
                return Cursor(owner, axis)
        raise refusal(
            Kind.NO_SUCH_AXIS, "A later step has replaced this loop. Choose a loop after that step."
        )

    def position(self, state: State) -> int:
        """Where the loop now stands among those of its tensor, which is `forward(state).tensor`."""
        now = self.forward(state)
        return state[now.tensor].loop.index(now.axis)


class Builder(Protocol):
    """Whatever takes the steps: a `ScheduleBuilder`, or a reader that also records where each came from."""

    @property
    def state(self) -> State: ...

    def do(self, step: Step, reason: str | None = None) -> None: ...


class NamedLoops(Generic[Name]):
    """Cursors to all the loops of one tensor, under the names that a script or a recipe has for them.

    `names` lists the loops outermost first, and is edited in place. TVM and Halide also have loops of one
    iteration for which the tensor has no axis. Such an `absent` loop has no cursor, and changing it takes
    no step.

    >>> from workbench.arith.expr import Const
    >>> from workbench.schedule.builder import ScheduleBuilder
    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (4, 6)), name="y"))
    >>> builder = ScheduleBuilder(f._state)
    >>> loops = NamedLoops(builder, y._id, ["unit", "i", "j"], absent={"unit"})
    >>> loops.split("j", Const(2), ("jo", "ji"))
    >>> loops.reorder(["jo", "unit", "i", "ji"])
    >>> loops.merge("unit", "i", "fused")
    >>> loops.names, loops.position("fused")
    (['jo', 'fused', 'ji'], 1)
    >>> [taken.summary for taken in builder.transitions]
    ['y.split(1, 2)', 'y.reorder({1: 0, 0: 1})']
    """

    def __init__(
        self, builder: Builder, tensor: TensorId | None, names: list[Name], absent: Container[Name] = ()
    ) -> None:
        self.builder, self.names = builder, names
        self.cursors: dict[Name, Cursor] = {}
        if tensor is not None:
            present = (name for name in names if name not in absent)
            self.cursors = {name: Cursor.at(builder.state, tensor, at) for at, name in enumerate(present)}

    def position(self, name: Name) -> int:
        return self.cursors[name].position(self.builder.state)

    def depth(self, name: Name) -> int:
        """The number of the tensor's loops that are this one or around it: a position for `compute_at`."""
        around = self.names[: self.names.index(name) + 1]
        return next((self.position(each) + 1 for each in reversed(around) if each in self.cursors), 0)

    def split(
        self,
        name: Name,
        factor: Expr,
        halves: tuple[Name, Name],
        inner: bool = True,
        tail: Tail = Tail.GUARD,
        reason: str | None = None,
    ) -> None:
        """`halves` names the outer loop and the inner one. The other arguments are those of `SplitAxis`."""
        if name in self.cursors:
            tensor, at = self.cursors[name].tensor, self.position(name)
            self.builder.do(SplitAxis(tensor, at, factor, inner, tail), reason)
            self.cursors[halves[0]] = self.cursors.pop(name)
            self.cursors[halves[1]] = Cursor.at(self.builder.state, tensor, at + 1)
        place = self.names.index(name)
        self.names[place : place + 1] = halves

    def merge(self, outer: Name, inner: Name, merged: Name, reason: str | None = None) -> None:
        """The two need not be adjacent. The merged loop takes the place of whichever came first."""
        if outer in self.cursors and inner in self.cursors:
            at, other = self.position(outer), self.position(inner)
            step = MergeAxes(self.cursors[outer].tensor, at, None if other == at + 1 else other)
            self.builder.do(step, reason)
        first, second = sorted((outer, inner), key=self.names.index)
        self.names.remove(second)
        if second in self.cursors:
            self.cursors[first] = self.cursors.pop(second)
        self.rename(first, merged)

    def reorder(self, order: Sequence[Name], reason: str | None = None, by_source: bool = False) -> None:
        """`order` has every name. The step lists its moves by their new places, or else `by_source`."""
        present = [name for name in order if name in self.cursors]
        if moves := [(old, new) for new, old in enumerate(map(self.position, present)) if old != new]:
            step = Reorder(self.cursors[present[0]].tensor, tuple(sorted(moves) if by_source else moves))
            self.builder.do(step, reason)
        self.names[:] = order

    def rename(self, old: Name, new: Name) -> None:
        self.names[self.names.index(old)] = new
        if old in self.cursors:
            self.cursors[new] = self.cursors.pop(old)
