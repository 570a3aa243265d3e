"""Loop promotion: the axis that gives each loop its extent, when broadcasts share it with other axes.

The "classic" policy is nvFuser's. The "minimal" one leaves out the broadcasts that need no promotion.
Here a loop of 1 * 7 is inlined into one of 5 * 7, so it must run 35 times:

>>> f = wb.Fusion()
>>> wide = wb.broadcast(f.input("x", (7,)), [True, False], name="wide")
>>> out = f.output(wb.add(wide, f.input("y", (5, 7)), name="out"))
>>> _ = wide.merge(0), out.merge(0), wide.inline_at(1)
>>> [axis] = f._state.named("wide").loop
>>> promotion = loop_promotion(f._state)
>>> promotion.axes[axis].extent.value, promotion.axes[promotion.promoted(axis)].extent.value
(7, 35)
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from workbench.analysis.dataflow import in_use
from workbench.analysis.id_model.congruence import Edge, Nodes, Rule, grouped, in_order, scopes, uses_of
from workbench.analysis.id_model.explain import axis_label
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.mapping_rules import broadcast_links, exact_links, loop_links, with_ancestors
from workbench.analysis.promotion.coverage import Coverage, source_groups
from workbench.diagnostics import Diagnostic, Kind
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain, ParallelType
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import OpKind
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Split, Transform

POLICIES = ("classic", "minimal")
Targets = dict[AxisId, AxisId]


class ReplayedAxes:
    """The state's axes and transforms with those that promotion adds, and the exact graph over them all.

    An axis is added where no tensor has the one that a loop must run as.
    """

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


class Promoter:
    """The five steps of nvFuser's algorithm. Each gives a map from IEL groups or loop groups to an axis.

    It works on the live tensors. The broadcasts in `exempt` are never promoted by propagation.
    """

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


@dataclass(frozen=True)
class PromotionStep:
    """One step's result: for each group of the graph `mode`, the axis that it is promoted to."""

    number: int
    title: str
    mode: Mode
    targets: Mapping[AxisId, AxisId]
    _promoter: Promoter

    @cached_property
    def promotions(self) -> Mapping[AxisId, AxisId]:
        """The same by axis, for those that are promoted to another exact set."""
        graph, exact = id_graph(self._promoter.state, self.mode), self._promoter.exact
        pairs = ((axis, target) for group, target in self.targets.items() for axis in graph.members(group))
        return {axis: target for axis, target in pairs if exact[axis] != exact[target]}


class Promotion:
    """`axes` and `definitions` are the state's, with those of the replays that promotion added.

    `problems` holds what nvFuser would throw on. A loop for which no promotion is found runs as itself.
    """

    def __init__(self, promoter: Promoter) -> None:
        self._loop, self._exact = promoter.loop, promoter.exact
        self.axes: Mapping[AxisId, IterDomain] = promoter.replayed.axes
        self.definitions: Mapping[AxisId, Transform] = promoter.replayed.definitions
        self.steps = _five_steps(promoter)
        self._targets = _plain_targets(promoter) or _without_idle_promotions(promoter, self.steps[-1].targets)
        self.problems = tuple(_problems(promoter, self._targets))

    def promoted(self, axis: AxisId) -> AxisId:
        """What the loop of this axis runs as: the axis itself, unless that is of another exact set."""
        target = self._targets.get(self._loop.group(axis), axis)
        return axis if self._exact[target] == self._exact[axis] else target

    def is_promoted(self, axis: AxisId) -> bool:
        return self.promoted(axis) != axis

    def exact_group(self, axis: AxisId) -> AxisId:
        return self._exact[axis]

    def deciding_step(self, axis: AxisId) -> int | None:
        """The number of the first step that finds what the axis ends up promoted to."""
        if not self.is_promoted(axis):
            return None
        final = self._exact[self.promoted(axis)]
        return next((s.number for s in self.steps if self._exact[s.promotions.get(axis, axis)] == final), 3)


def loop_promotion(state: State, policy: str | None = None) -> Promotion:
    """The promotion of each loop under a policy, which is the state's own by default."""
    return _promotion(state, policy or state.promotion)


@per_state
def _promotion(state: State, policy: str) -> Promotion:
    return Promotion(Promoter(state, _private_broadcasts(state) if policy == "minimal" else ()))


def _five_steps(promoter: Promoter) -> tuple[PromotionStep, ...]:
    resolved = promoter.resolve_roots()
    propagated = promoter.propagate(resolved, {})
    projected = promoter.project(propagated)
    unfinished = promoter.partly_shared(projected) if promoter.mixed else {}
    again = promoter.propagate({}, unfinished)
    final = projected | promoter.project(again) if unfinished else projected
    results = [
        ("Resolve the root broadcasts", Mode.IEL, resolved),
        ("Propagate in the IEL graph", Mode.IEL, propagated),
        ("Project to the loop groups", Mode.LOOP, projected),
        ("Propagate the loops' promotions", Mode.IEL, again),
        ("Project to the loop groups again", Mode.LOOP, final),
    ]
    return tuple(PromotionStep(number, *result, promoter) for number, result in enumerate(results, 1))


def _computed_loops(promoter: Promoter) -> dict[AxisId, AxisId]:
    """The loop groups that are loops of the kernel, each with one of its loop axes."""
    return {promoter.loop.group(x): x for t in promoter.live.tensors if not t.is_input for x in t.loop}


def _plain_targets(promoter: Promoter) -> Targets | None:
    """nvFuser's shortcut: if no loop mixes two real exact groups, each runs as its one real axis."""
    axes, exact = promoter.state.axes, promoter.exact
    real = {g: [x for x in promoter.members[g] if not axes[x].is_broadcast] for g in promoter.mixed}
    loops = promoter.mixed.intersection(_computed_loops(promoter))
    if any(len({exact[axis] for axis in real[group]}) != 1 for group in loops):
        return None
    return {group: (real.get(group) or members)[-1] for group, members in promoter.members.items()}


def _without_idle_promotions(promoter: Promoter, targets: Mapping[AxisId, AxisId]) -> Targets:
    """A loop of one broadcast alone has nothing to run over, whatever propagation made of it."""
    axes = promoter.replayed.axes
    plain = {group: promoter.members[group][0] for group in targets if group not in promoter.mixed}
    idle = {g: x for g, x in plain.items() if axes[x].is_broadcast and not axes[targets[g]].is_broadcast}
    return {**targets, **idle}


def _problems(promoter: Promoter, targets: Mapping[AxisId, AxisId]) -> Iterator[Diagnostic]:
    state = promoter.state
    for broadcast, resolvers in promoter.ambiguous.items():
        names, owner = " and ".join(axis_label(state, axis) for axis in resolvers), state.owners[broadcast]
        message = (
            f"The broadcast {axis_label(state, broadcast)} is resolved to both {names} inside one loop, so "
            f"its promotion is ambiguous. Inline {state[owner].name} less deeply."
        )
        yield Diagnostic(Kind.AMBIGUOUS_PROMOTION, message, (owner,), (broadcast, *resolvers))
    for group, axis in _computed_loops(promoter).items():
        if group not in targets:
            message = (
                f"nvFuser finds no promotion for the loop of {axis_label(state, axis)}, because no axis "
                "covers all the axes that share this loop. Inline less deeply, or give the tensors that "
                "share the loop the same transforms."
            )
            members = tuple(promoter.members[group])
            owners = tuple(dict.fromkeys(state.owners[x] for x in members))
            yield Diagnostic(Kind.NO_PROMOTION, message, owners, members)


def _private_broadcasts(state: State) -> set[AxisId]:
    """The broadcasts that share no loop with what resolves them. One index along them is as good as any."""
    loop, exact, resolved = (id_graph(state, mode) for mode in (Mode.LOOP, Mode.EXACT, Mode.BROADCAST))
    runs_over: defaultdict[int, set[int]] = defaultdict(set)
    stands_for: dict[AxisId, set[int]] = {}
    for tensor in in_use(state):
        for axis, roots in _roots(tensor).items():
            if tensor.axes[axis].is_broadcast:
                stands_for[axis] = set(map(resolved.group, roots))
            else:
                real = (root for root in roots if not tensor.axes[root].is_broadcast)
                runs_over[loop.group(axis)].update(map(resolved.group, real))
    aligned = _behind_parallel_loops(state)
    return {
        axis
        for axis, groups in stands_for.items()
        if groups.isdisjoint(runs_over[loop.group(axis)]) and exact.group(axis) not in aligned
    }


def _roots(tensor: Tensor) -> dict[AxisId, set[AxisId]]:
    """For each axis, the root and logical axes that it derives from."""
    found = {axis: {axis} for axis in tensor.root}
    for transform in tensor.transforms:
        sources = {root for axis in transform.inputs for root in found[axis]}
        found.update({x: sources | {x} if x in tensor.logical else sources for x in transform.outputs})
    return found


def _behind_parallel_loops(state: State) -> set[int]:
    """The exact groups behind parallel and vectorised loops. Promotion aligns those with the consumer's."""
    loop, exact = id_graph(state, Mode.LOOP), id_graph(state, Mode.EXACT)
    computed = [tensor for tensor in in_use(state) if not tensor.is_input]
    parallel = {
        loop.group(axis.id)
        for tensor in computed
        for axis in tensor.domain(tensor.loop)
        if axis.parallel.is_launch or axis.parallel is ParallelType.VECTORIZE
    }
    return {
        exact.group(axis)
        for tensor in computed
        for axis in with_ancestors(tensor, (x for x in tensor.loop if loop.group(x) in parallel))
    }
