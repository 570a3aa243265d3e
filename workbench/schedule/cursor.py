"""Cursors, as in Exo: handles to loops that stay valid while later steps transform the loop nest."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.diagnostics import Kind, refusal
from workbench.ir.domain import AxisId
from workbench.ir.op import TensorId
from workbench.ir.state import State


@dataclass(frozen=True, slots=True)
class Cursor:
    """One loop of one tensor. Steps name loops by position, and a cursor finds that position in a later state.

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
        owner = state[tensor]
        return cls(tensor, owner.loop[owner.loop_index(position)])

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
        raise refusal(Kind.NO_SUCH_AXIS, "A later step has replaced this loop. Choose a loop after that step.")

    def position(self, state: State) -> int:
        """Where the loop now stands among those of its tensor, which is `forward(state).tensor`."""
        now = self.forward(state)
        return state[now.tensor].loop.index(now.axis)
