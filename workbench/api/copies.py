"""What `Fusion.timeline` and `Fusion.tensor_map` give."""

from __future__ import annotations

from functools import cached_property

import pandas as pd

from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Diagnostic, Kind, refusal
from workbench.draw.svg import tensor_map as boxes
from workbench.draw.svg import timeline as slots
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.binding import Binding
from workbench.lower.copies.timeline import timeline_of
from workbench.lower.copies.tma_domain import tensor_map
from workbench.lower.copies.tma_rules import misaligned_tile, tma_problems
from workbench.lower.emit.copies import bulk_loops, memories
from workbench.lower.plan.plan import Plan, make_plans
from workbench.lower.plan.stage import Stage


class Timeline:
    """Shows when each slot of a circular buffer is loaded, waited for and read. A notebook draws it.

    >>> f = wb.Fusion()
    >>> t = wb.set(f.input("x", (4,)), name="t").set_memory("shared").set_op_type("CpAsync")
    >>> y = f.output(wb.exp(t))
    >>> f.timeline(t.inline_at(1).circular_buffer(3)).loads
       iteration  slot  issued  landed  race
    0          0     0      -2       0  None
    1          1     1      -1       1  None
    2          2     2       0       2  None
    3          3     0       1       3  None
    """

    def __init__(self, state: State, binding: Binding, tensor: Tensor) -> None:
        if not tensor.circular_buffer:
            message = f"{tensor.name} has no circular buffer. Inline it, and then use circular_buffer."
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
        if not (found := timeline_of(*_planned(state, binding, tensor))):
            message = (
                f"The circular-buffered loop of {tensor.name} has one iteration, so the buffer "
                "does nothing. Use larger sizes."
            )
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
        self._name, self._found = tensor.name, found

    @cached_property
    def loads(self) -> pd.DataFrame:
        """A table of each iteration's `slot`, and the iterations in which its load is `issued` and `landed`.

        The prologue's iterations have negative numbers. The `race` column describes any race.
        """
        require_memory(self._found.iterations * 256, f"The timeline of {self._name}")
        loads = list(map(self._found.load, range(self._found.iterations)))
        times = [(each.iteration, each.slot, each.issued, each.landed) for each in loads]
        table = pd.DataFrame(times, columns=["iteration", "slot", "issued", "landed"])
        return table.assign(race=pd.Series([each.race for each in loads], dtype=object))

    def svg(self) -> str:
        """Return the picture as SVG text."""
        return slots.timeline_svg(self._name, self._found)

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return "\n".join([f"{self._name}: {self._found.options}", *slots.sentences(self._found)])


class TensorMap:
    """The dimensions, the box and the tile of a TMA copy. A notebook draws it.

    Attributes:
        problems: A `Diagnostic` for each TMA rule that the copy breaks.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (20, 64))))
    >>> t = f["x"].cache_after(op_type="CpAsyncBulkTensorTile", name="t").set_memory("shared")
    >>> f.tensor_map(t.tile([0, 1], [8, 32]).parallelize(2, "Bulk").parallelize(3, "Bulk"))
    CpAsyncBulkTensorTile loads t from x
    TMA sees the tensor as [20, 64], in boxes of [8, 32]. A tile is a whole box: 1,024 bytes.
    Along dimension 0, the last box ends 4 elements out of bounds. That part is filled with 0.
    """

    def __init__(self, state: State, binding: Binding, tensor: Tensor) -> None:
        if not tensor.op_type.is_tma or set(memories(state, tensor) or ()) != {Memory.GLOBAL, Memory.SHARED}:
            message = (
                f"{tensor.name} is not a TMA copy between global and shared memory. Pass the tensor that "
                'the copy writes, such as a cache_after(op_type="CpAsyncBulkTensorTile") in shared memory.'
            )
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
        if 0 in binding.shape(tensor):
            message = f"{tensor.name} has no elements, so TMA has nothing to move. Use other sizes."
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
        plan, stage = _planned(state, binding, tensor)
        self._state, self._found = state, tensor_map(state, stage)
        self.problems: list[Diagnostic] = tma_problems(plan, stage)
        if not self.problems and bulk_loops(state, stage) and (misaligned := misaligned_tile(plan, stage)):
            self.problems.append(misaligned)

    @cached_property
    def dimensions(self) -> pd.DataFrame:
        """A table of the TMA dimensions, outermost first, measured in elements.

        `out_of_bounds` is how far the last box extends past the end of the tensor.
        """
        axes = self._state.axes
        rows = [
            (
                " * ".join(axes[axis].name for axis in x.axes),
                x.size,
                x.stride,
                x.box,
                x.step,
                x.tile,
                x.overhang,
            )
            for x in self._found.dimensions
        ]
        columns = ["axes", "size", "stride", "box", "element_stride", "tile", "out_of_bounds"]
        return pd.DataFrame(rows, columns=columns)

    @property
    def swizzle_bytes(self) -> int:
        """The width in bytes of the TMA swizzle in shared memory, or 0 if there is none."""
        return self._found.swizzle_bytes

    def svg(self) -> str:
        """Return the picture as SVG text."""
        return boxes.tensor_map_svg(self._found, [each.message for each in self.problems])

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        faults = (each.message for each in self.problems)
        return "\n".join([boxes.heading(self._found), *boxes.sentences(self._found), *faults])


def _planned(state: State, binding: Binding, tensor: Tensor) -> tuple[Plan, Stage]:
    for plan in make_plans(state, binding):
        if tensor.id in plan.nest.stage_of:
            return plan, plan.nest.stage_of[tensor.id]
    message = f"{tensor.name} is never copied: no output needs it. Make it one with f.output."
    raise refusal(Kind.NOT_COMPUTED, message, tensors=[tensor.id])
