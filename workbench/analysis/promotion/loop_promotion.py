"""Loop promotion: which axis each loop really runs as, once broadcasts share it with real axes.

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

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from workbench.analysis.dataflow import in_use
from workbench.analysis.id_model.explain import axis_label
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.mapping_rules import with_ancestors
from workbench.analysis.promotion.steps import Promoter, Targets
from workbench.diagnostics import Diagnostic, Kind
from workbench.ir.domain import AxisId, IterDomain, ParallelType
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Transform

POLICIES = ("classic", "minimal")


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
    return Promotion(Promoter(state, private_broadcasts(state) if policy == "minimal" else ()))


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
            f"The broadcast {axis_label(state, broadcast)} is resolved to both {names} inside one loop. "
            f"Inline {state[owner].name} less deeply."
        )
        yield Diagnostic(Kind.AMBIGUOUS_PROMOTION, message, (owner,), (broadcast, *resolvers))
    for group, axis in _computed_loops(promoter).items():
        if group not in targets:
            message = (
                f"No axis covers all that shares the loop of {axis_label(state, axis)}, so nvFuser finds no "
                "promotion for it. Inline less deeply, or transform the tensors of that loop alike."
            )
            members = tuple(promoter.members[group])
            owners = tuple(dict.fromkeys(state.owners[x] for x in members))
            yield Diagnostic(Kind.NO_PROMOTION, message, owners, members)


def private_broadcasts(state: State) -> set[AxisId]:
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
