"""The tint of each set of an ID graph. It lasts from step to step, and is shared only if tints run out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from workbench.analysis.id_model.graphs import IdGraph, Mode, id_graph
from workbench.draw.style import TINTS
from workbench.ids import AxisId
from workbench.ir.history import Node
from workbench.ir.state import State

# Larger states have many more sets than tints, so choosing with care is not worth a graph for each step.
_MOST_AXES_TO_CHOOSE_FOR = 200
_ALL = range(len(TINTS))


def tints_of(node: Node, mode: Mode, cards: Iterable[Collection[AxisId]]) -> dict[AxisId, int]:
    """A tint for each set that has a cell on these cards, other than broadcasts and sets of one.

    A set gives up its usual tint only to an older one in the same picture, and only if that helps: while
    some tint is free, or if the two meet on one card.
    """
    state, graph, usual = node.state, id_graph(node.state, mode), _inherited(node, mode)
    beside: dict[AxisId, set[AxisId]] = defaultdict(set)
    for axes in cards:
        groups = {graph.group(axis) for axis in axes if not state.axes[axis].is_broadcast}
        groups = {group for group in groups if len(graph.members(group)) > 1}
        for group in groups:
            beside[group] |= groups
    tints = {group: usual.get(group, group % len(TINTS)) for group in sorted(beside)}
    uses, holders = Counter(tints.values()), defaultdict[int, set[AxisId]](set)
    for group, tint in tints.items():
        if holders[tint] and (not all(uses[x] for x in _ALL) or holders[tint] & beside[group]):
            near = Counter(tints[other] for other in beside[group] if other != group)
            uses[tint] -= 1
            tints[group] = tint = min(_ALL, key=lambda x: (near[x], uses[x]))
            uses[tint] += 1
        holders[tint].add(group)
    return tints


def _inherited(node: Node, mode: Mode) -> Mapping[AxisId, int]:
    """The result depends only on the steps that led to `node`, and not on which states were drawn before."""
    key = (_inherited, mode)
    unseen: list[State] = []
    ancestor: Node | None = node
    while ancestor and key not in ancestor.state.cache:
        unseen.append(ancestor.state)
        ancestor = ancestor.parent
    tints: Mapping[AxisId, int] = ancestor.state.cache[key] if ancestor else {}
    for state in reversed(unseen):
        if _is_small(state):
            tints = _with_new_sets(tints, state, id_graph(state, mode))
        state.cache[key] = tints
    return tints


def _is_small(state: State) -> bool:
    most = _MOST_AXES_TO_CHOOSE_FOR
    return len(state.tensors) <= most and sum(len(tensor.axes) for tensor in state) <= most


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
            tints[group] = min(_ALL, key=lambda tint: uses[tint])
            uses[tints[group]] += 1
    return tints
