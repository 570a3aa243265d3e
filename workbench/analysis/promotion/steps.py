"""The five steps of nvFuser's loop promotion. Each gives a map from IEL groups or loop groups to an axis.

>>> f = wb.Fusion()
>>> wide = wb.broadcast(f.input("x", (7,)), [True, False], name="wide")
>>> out = f.output(wb.add(wide, f.input("y", (5, 7)), name="out"))
>>> _ = wide.merge(0), out.merge(0), wide.inline_at(1)
>>> resolved = Promoter(f._state, exempt=()).resolve_roots()
>>> [(f._state.axes[group].name, f._state.axes[axis].name) for group, axis in resolved.items()]
[('b1', 'i5')]
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property

from workbench.analysis.id_model.congruence import Edge, Nodes, Rule, grouped, in_order, scopes, uses_of
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.mapping_rules import broadcast_links, exact_links, loop_links
from workbench.analysis.promotion.coverage import Coverage, source_groups
from workbench.ir.domain import AxisId, AxisKind
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import OpKind
from workbench.ir.state import State
from workbench.ir.transforms import Split

Targets = dict[AxisId, AxisId]


class Promoter:
    """Works on the live tensors. The broadcasts in `exempt` are never promoted by propagation."""

    def __init__(self, state: State, exempt: Collection[AxisId]) -> None:
        self.state, self._exempt = state, exempt
        self.live, _ = scopes(state)
        self.loop, self.iel = id_graph(state, Mode.LOOP), id_graph(state, Mode.IEL)
        self.replayed = ReplayedAxes(state)
        self.exact = self.replayed.exact
        alive = {axis for tensor in self.live.tensors for axis in tensor.axes}
        members = {g: [x for x in self.loop.members(g) if x in alive] for g in self.loop.groups()}
        self.members = {group: axes for group, axes in members.items() if axes}
        # Only a loop group with several exact groups has anything to decide.
        self.mixed = {group for group, axes in self.members.items() if len({self.exact[x] for x in axes}) > 1}
        self.ambiguous: dict[AxisId, list[AxisId]] = {}
        self._loop_of_replayed: dict[AxisId, AxisId] = {}

    def resolve_roots(self) -> Targets:
        """Step 1: promote a broadcast to the axis that resolves it, if its loop group has one like that."""
        in_loop = {(group, self.exact[axis]): axis for group in self.mixed for axis in self.members[group]}
        resolvers: defaultdict[AxisId, dict[AxisId, AxisId]] = defaultdict(dict)
        for link in broadcast_links(self.state, self.live.tensors):
            found = in_loop.get((self.loop.group(link.a), self.exact[link.b]))
            if found is not None and self.state.axes[link.b].kind is AxisKind.ITERATION:
                resolvers[self.iel.group(link.a)][found] = link.a
        for found_by in resolvers.values():
            if len(found_by) > 1:
                self.ambiguous[next(iter(found_by.values()))] = list(found_by)
        return {group: next(iter(found_by)) for group, found_by in resolvers.items()}

    def propagate(self, resolved: Mapping[AxisId, AxisId], loops: Mapping[AxisId, AxisId]) -> Targets:
        """Steps 2 and 4: do each transform again on its inputs' promotions, by IEL group or else by loop."""
        targets = dict(resolved)
        for edge in self._iel_edges if resolved or loops else ():
            sources = [self.loop.group(group) for group in edge.inputs]
            # A merge inside one loop group must not get that loop as both of its inputs.
            is_internal = set(sources) <= {self.loop.group(group) for group in edge.outputs}
            promoted = [
                targets.get(group, None if is_internal else loops.get(source))
                for group, source in zip(edge.inputs, sources, strict=True)
            ]
            if any(axis is not None for axis in promoted):
                own = edge.transform.inputs
                inputs = tuple(a if b is None else b for a, b in zip(own, promoted, strict=True))
                targets.update(self._redo(edge, inputs))
        return targets

    def _redo(self, edge: Edge, inputs: tuple[AxisId, ...]) -> Targets:
        twin = None
        if all(axis in self.state.axes for axis in inputs):
            twin = self._existing.get(self._place(edge, tuple(map(self.iel.group, inputs))))
        outputs = twin.transform.outputs if twin and twin is not edge else self.replayed.replay(edge, inputs)
        targets = {}
        for group, own, new in zip(edge.outputs, edge.transform.outputs, outputs, strict=True):
            if self.exact[own] != self.exact[new] and own not in self._exempt:
                targets[group] = new
                self._loop_of_replayed[new] = self.loop.group(own)
        return targets

    def _place(self, edge: Edge, inputs: tuple[int, ...]) -> object:
        return edge.action, inputs, tuple(map(self.loop.group, edge.outputs))

    def project(self, promoted: Mapping[AxisId, AxisId]) -> Targets:
        """Steps 3 and 5: give each loop group the first of its (promoted) ends that covers all of it."""
        coverage = self._coverage() if self.mixed else None
        uses = uses_of(self.replayed.edges)
        targets = {}
        for group, members in self.members.items():
            ends = [axis for axis in members if self._is_end(axis, group, uses.get(axis, ()))]
            candidates: dict[AxisId, AxisId] = {}
            for axis in ends:
                candidate = promoted.get(self.iel.group(axis), axis)
                candidates.setdefault(self.exact[candidate], candidate)
            own = dict.fromkeys(self.exact[axis] for axis in members)
            if (view := next((axis for axis in ends if axis in self._view_axes), None)) is not None:
                targets[group] = view
            elif coverage is None or len(own | candidates) == 1:
                targets[group] = members[-1]
            elif (best := coverage.first_to_cover(candidates, own)) is not None:
                targets[group] = candidates[best]
        return targets

    def _is_end(self, axis: AxisId, group: AxisId, uses: Collection[Edge]) -> bool:
        """Whether the axis leads to nothing more inside its loop group: by inlining, or by a transform."""
        if axis in self._inlined:
            return False
        return not uses or any(self._loop_of(output) != group for use in uses for output in use.outputs)

    def _loop_of(self, axis: AxisId) -> AxisId | None:
        return self.loop.group(axis) if axis in self.state.axes else self._loop_of_replayed.get(axis)

    def partly_shared(self, loops: Mapping[AxisId, AxisId]) -> Targets:
        """What step 4 starts from: the promoted loop groups that are split into more than two."""
        uses = uses_of(grouped(self.live.edges, self.loop.group))
        return {
            group: target
            for group, target in loops.items()
            if any(isinstance(edge.transform, Split) for edge in uses.get(group, ()))
            and len({output for edge in uses[group] for output in edge.outputs}) > 2
            and any(self.exact[axis] != self.exact[target] for axis in self.members[group])
        }

    def _coverage(self) -> Coverage:
        broadcasts = {self.exact[id_] for id_, axis in self.replayed.axes.items() if axis.is_broadcast}
        return Coverage(self.replayed.exact_edges.values(), self._sources, broadcasts)

    @cached_property
    def _sources(self) -> list[AxisId]:
        """The exact groups from which all others derive."""
        inherited = {link.b for link in exact_links(self.state, self.live.tensors) if link.rule is Rule.OP}
        origins = [self.exact[x] for tensor in self.live.tensors for x in tensor.root if x not in inherited]
        return source_groups(self.replayed.exact_edges.values(), list(dict.fromkeys(origins)))

    @cached_property
    def _iel_edges(self) -> list[Edge]:
        sources = set(self._sources)
        starts = [group for group in self.iel.groups() if self.exact[group] in sources]
        return list(in_order(grouped(self.live.edges, self.iel.group), starts))

    @cached_property
    def _existing(self) -> dict[object, Edge]:
        return {self._place(edge, edge.inputs): edge for edge in self._iel_edges}

    @cached_property
    def _inlined(self) -> set[AxisId]:
        links = loop_links(self.state, self.live.tensors, id_graph(self.state, Mode.PERMISSIVE).group)
        return {link.a for link in links if link.rule is Rule.INLINED}

    @cached_property
    def _view_axes(self) -> set[AxisId]:
        """What a reshape, pad or slice makes. Such an axis holds no broadcast, so it covers its group."""
        views = [t for t in self.live.tensors if t.op and t.op.kind is not OpKind.REDUCTION]
        return {axis for tensor in views for axis in tensor.logical if axis not in tensor.root}


class ReplayedAxes:
    """The state's axes and transforms with the added ones, and the exact graph over them all."""

    def __init__(self, state: State) -> None:
        live, _ = scopes(state)
        self._editor = DomainEditor(state.next_axis)
        self.axes = self._editor.axes = dict(state.axes)
        self.definitions = {axis: made for tensor in state for axis, made in tensor.definitions.items()}
        self.edges = list(live.edges)
        graph = id_graph(state, Mode.EXACT)
        self.exact = {axis: graph.group(axis) for axis in state.axes}
        self.exact_edges = {(edge.action, edge.inputs): edge for edge in grouped(live.edges, graph.group)}

    def replay(self, like: Edge, inputs: Nodes) -> tuple[AxisId, ...]:
        outputs = self._editor.replay(like.transform, inputs)
        if len({self.axes[axis].is_reduction for axis in inputs}) > 1:
            self._editor.update(outputs[0], kind=AxisKind.ITERATION)
        transform = self._editor.transforms[-1]
        self.definitions.update(dict.fromkeys(outputs, transform))
        self.edges.append(edge := Edge(like.action, inputs, outputs, transform))
        groups = tuple(self.exact[axis] for axis in inputs)
        twin = self.exact_edges.setdefault((like.action, groups), edge._replace(inputs=groups))
        self.exact.update(zip(outputs, twin.outputs, strict=True))
        return outputs
