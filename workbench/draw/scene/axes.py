"""What a picture says of each IterDomain, and which colour its set has."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import assert_never

from workbench.analysis.id_model.explain import axis_label
from workbench.analysis.id_model.graphs import IdGraph, Mode, id_graph
from workbench.analysis.id_model.mapping_rules import axis_pairs
from workbench.arith.printer import format_extent
from workbench.draw.scene.model import Cell, Mark
from workbench.draw.scene.sizes import short_extent
from workbench.draw.style import TINTS, shortened
from workbench.ir.domain import AxisId, IterDomain
from workbench.ir.history import Node
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge, Resize, Split

# Larger states have many more sets than tints, so choosing with care is not worth a graph for each step.
_MOST_AXES_TO_CHOOSE_FOR = 200
_MOST_FOLLOWED = 8


def axis_name(axis: IterDomain) -> str:
    return axis.name + ("rf" if axis.is_rfactor else "")


def axis_extent(state: State, axis: IterDomain) -> str:
    """`ex` marks an expanded broadcast, as in nvFuser."""
    return short_extent(state, axis.extent) + (f" ex {format_extent(axis.expanded)}" if axis.expanded else "")


def axis_origin(tensor: Tensor, axis: IterDomain) -> str:
    """The transform that made an axis, in words."""
    match transform := tensor.definitions.get(axis.id):
        case Split(source, outer, _, factor, factor_is_inner):
            half = "outer" if axis.id == outer else "inner"
            how = "by" if factor_is_inner else "into"
            return f"{half} half of {tensor.axes[source].name}, split {how} {format_extent(factor)}"
        case Merge(outer, inner, _):
            return f"merge of {tensor.axes[outer].name} (outer) and {tensor.axes[inner].name} (inner)"
        case Resize(source, _, left, right):
            sides = f"{format_extent(left)} on the left and {format_extent(right)} on the right"
            return f"{tensor.axes[source].name}, resized by {sides}"
        case None:
            return f"{axis.kind} axis of {tensor.name}"
        case _:
            assert_never(transform)


@dataclass(frozen=True, slots=True)
class Colouring:
    """A set's number is that of its oldest axis, so it does not shift as other sets come and go."""

    graph: IdGraph
    tints: Mapping[AxisId, int]

    def paint(self, axis: IterDomain) -> str:
        """A key of `FILLS`."""
        if axis.is_broadcast:
            return "broadcast"
        group = self.graph.group(axis.id)
        if len(self.graph.members(group)) == 1:
            return "alone"
        return f"tint{self.tints.get(group, group % len(TINTS))}"


def colouring(node: Node, mode: Mode) -> Colouring:
    """The colours of the sets of one ID graph. A set keeps its colour from step to step.

    The result depends only on the steps that led to `node`, and not on which states were drawn before.
    """
    key = (colouring, mode)
    unseen: list[State] = []
    ancestor: Node | None = node
    while ancestor and key not in ancestor.state.cache:
        unseen.append(ancestor.state)
        ancestor = ancestor.parent
    tints: Mapping[AxisId, int] = ancestor.state.cache[key] if ancestor else {}
    for state in reversed(unseen):
        if state.next_axis <= _MOST_AXES_TO_CHOOSE_FOR:
            tints = _with_new_sets(tints, state, id_graph(state, mode))
        state.cache[key] = tints
    return Colouring(id_graph(node.state, mode), tints)


def _with_new_sets(inherited: Mapping[AxisId, int], state: State, graph: IdGraph) -> Mapping[AxisId, int]:
    tinted = [
        group
        for group in sorted(graph.groups())
        if len(members := graph.members(group)) > 1
        and not all(state.axes[axis].is_broadcast for axis in members)
    ]
    tints = {group: inherited[group] for group in tinted if group in inherited}
    uses = Counter(tints.values())
    for group in tinted:
        if group not in tints:
            tints[group] = min(range(len(TINTS)), key=lambda tint: uses[tint])
            uses[tints[group]] += 1
    return tints


class Cells:
    """Makes the cell of each axis of one state.

    `regions` has the extent that a placed stage runs over, where that is less than the whole axis.
    """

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
        name, extent = axis_name(axis), axis_extent(self.state, axis)
        group, ends = self.colours.graph.group(axis.id), self._ends.get(axis.id, [])
        lines = [f"{name}{{{extent}}}, in set #{group}", axis_origin(tensor, axis)]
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
