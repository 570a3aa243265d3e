"""Which colour each disjoint set has. A set keeps its colour from step to step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.analysis.id_model.graphs import IdGraph, Mode, id_graph
from workbench.draw.style import TINTS
from workbench.ir.domain import IterDomain
from workbench.ir.history import Node
from workbench.ir.state import State

# Larger states have many more sets than tints, so choosing with care is not worth a graph for each step.
_MOST_AXES_TO_CHOOSE_FOR = 200


@dataclass(frozen=True, slots=True)
class Colouring:
    """A set's number is that of its oldest axis, so it does not shift as other sets come and go."""

    graph: IdGraph
    tints: Mapping[int, int]

    def paint(self, axis: IterDomain) -> str:
        """A key of `FILLS`."""
        if axis.is_broadcast:
            return "broadcast"
        group = self.graph.group(axis.id)
        if len(self.graph.members(group)) == 1:
            return "alone"
        return f"tint{self.tints.get(group, group % len(TINTS))}"


def colouring(node: Node, mode: Mode) -> Colouring:
    """The same for the same steps, in whatever order the states are looked at."""
    key = (colouring, mode)
    unseen: list[State] = []
    ancestor: Node | None = node
    while ancestor and key not in ancestor.state.cache:
        unseen.append(ancestor.state)
        ancestor = ancestor.parent
    tints: Mapping[int, int] = ancestor.state.cache[key] if ancestor else {}
    for state in reversed(unseen):
        if state.next_axis <= _MOST_AXES_TO_CHOOSE_FOR:
            tints = _with_new_sets(tints, state, id_graph(state, mode))
        state.cache[key] = tints
    return Colouring(id_graph(node.state, mode), tints)


def _with_new_sets(inherited: Mapping[int, int], state: State, graph: IdGraph) -> Mapping[int, int]:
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
