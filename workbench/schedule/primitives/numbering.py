"""The step that makes a pasted fusion keep the numbers that nvFuser printed."""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from typing import Any, Self

from workbench.ids import AxisId
from workbench.ir.numbering import PrintedTensor, unnumbered
from workbench.ir.state import State
from workbench.ir.step import Step


class KeepNumbers(Step):
    """Show these tensors' axes by nvFuser's numbers, whether they exist already or later steps make them.

    All other axes get numbers above the printed ones, and above `highest`, which may be that of a whole log.

    >>> f = wb.Fusion()
    >>> f.apply(KeepNumbers((PrintedTensor("T3", 3, root=(70, 71), loop=(70, 71)),)))
    >>> x = f.input("T3", (8, 16))
    >>> x
    T3[iS70{8}, iS71{16}]
    >>> x.split(1, 4)
    T3[iS70{8}, iS74{4}, iS75{4}]
    """

    kind = "keep_numbers"
    defines = True
    is_internal = True
    tensors: tuple[PrintedTensor, ...]
    highest: int = -1

    def apply(self, state: State) -> State:
        made = (axis for t in self.tensors for transform in t.transforms for axis in transform.outputs)
        highest = max([self.highest, *made, *(axis for t in self.tensors for axis in (*t.root, *t.loop))])
        own = {printed.name: printed for printed in self.tensors if printed.read_by is None}
        fresh, changed = count(max(state.next_axis, highest + 1)), []
        for old in state:
            tensor = own[old.name].numbered(unnumbered(old), loops_by_place=True) if old.name in own else old
            if in_the_way := [x for x in tensor.axes.values() if x.number is None and x.id <= highest]:
                moved = [replace(axis, number=next(fresh)) for axis in in_the_way]
                tensor = replace(tensor, domains=tensor.domains.with_axes(*moved))
            if tensor is not old:
                changed.append(tensor)
        printed = {**state.printed, **{(t.name, t.read_by): t for t in self.tensors}}
        after = replace(state, printed={}).with_tensors(*changed)
        return replace(after, printed=printed, next_axis=AxisId(next(fresh)))

    def map_ids(self, *maps: Any, **named_maps: Any) -> Self:
        """It knows tensors by name, and its numbers are nvFuser's, so other ids change nothing."""
        return self

    def summary(self, state: State) -> str:
        return "# Keep nvFuser's numbers"
