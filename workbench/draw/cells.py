"""What a picture says of each IterDomain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.analysis.id_model.labels import axis_label
from workbench.analysis.id_model.pairwise_map import axis_pairs
from workbench.arith.printer import format_extent
from workbench.draw import captions
from workbench.draw.colouring import Colouring
from workbench.draw.style import shortened
from workbench.draw.walkthrough import Mark
from workbench.ir.domain import AxisId, IterDomain, Resize
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

_MOST_FOLLOWED = 8


@dataclass(frozen=True, slots=True)
class Cell:
    axis: AxisId
    name: str
    extent: str
    group: int
    paint: str
    is_reduction: bool
    tooltip: str
    concretises: bool = False
    concretised_as: tuple[AxisId, ...] = ()
    mark: Mark | None = None


class Cells:
    """`regions` has the extent that a placed stage runs over, where that is not the whole axis."""

    def __init__(
        self, state: State, colours: Colouring, marks: Mapping[AxisId, Mark], regions: Mapping[AxisId, int]
    ) -> None:
        self.state, self.colours, self._marks, self._regions = state, colours, marks, regions
        self.concretises: dict[AxisId, list[AxisId]] = defaultdict(list)  # the broadcasts that an axis reads
        self._ends: dict[AxisId, list[AxisId]] = defaultdict(list)  # what a broadcast becomes downstream
        for consumer in reversed(state.order):
            for producer in map(state.__getitem__, consumer.producers):
                if any(axis.is_broadcast for axis in producer.domain(producer.logical)):
                    self._follow(producer, consumer)

    def _follow(self, producer: Tensor, consumer: Tensor) -> None:
        for a, b in axis_pairs(producer, consumer):
            if not producer.axes[a].is_broadcast:
                continue
            if is_concrete := not consumer.axes[b].is_broadcast:
                self.concretises[b].append(a)
            ends = [*([b] if is_concrete else self._ends[b]), *self._ends[a]]
            self._ends[a] = list(dict.fromkeys(ends))[:_MOST_FOLLOWED]

    def notes(self, tensor: Tensor) -> list[str]:
        return [
            f"{tensor.axes[axis].name} concretises {self._names(self.concretises[axis])}"
            for axis in tensor.root
            if axis in self.concretises
        ]

    def _names(self, axes: list[AxisId]) -> str:
        state = self.state
        return ", ".join(f"{state.axes[axis].name} of {state[state.owners[axis]].name}" for axis in axes)

    def of(self, tensor: Tensor, axis: IterDomain) -> Cell:
        name, extent = captions.axis_name(axis), captions.axis_extent(self.state, axis)
        group, ends = self.colours.graph.group(axis.id), self._ends.get(axis.id, [])
        lines = [f"{name}{{{extent}}}, in set #{group}", captions.axis_origin(tensor, axis)]
        if axis.id in self._regions:
            extent = f"{self._regions[axis.id]} of {extent}"
            lines.append(f"its region has {extent}")
        if ends:
            more = ", …" if len(ends) == _MOST_FOLLOWED else ""
            lines.append(f"concretised as {', '.join(axis_label(self.state, end) for end in ends)}{more}")
        if axis.id in self.concretises:
            lines.append(f"concretises {self._names(self.concretises[axis.id])}")
        if isinstance(resize := tensor.definitions.get(axis.id), Resize):
            name += shortened(f" ({format_extent(resize.left)}, {format_extent(resize.right)})", 20)
        return Cell(
            axis.id,
            name,
            shortened(extent, 28),
            group,
            self.colours.paint(axis),
            axis.is_reduction,
            "\n".join(lines),
            axis.id in self.concretises,
            tuple(ends),
            self._marks.get(axis.id),
        )
