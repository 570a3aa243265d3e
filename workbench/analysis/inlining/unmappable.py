"""Axes that no single loop can run for a tensor and all its consumers at once.

Going from the outputs to the inputs, each axis joins the loop of its consumers' axes, unless that would put
a reduction in one loop with a user of its result. A broadcast joins once for each axis that resolves it.
This is nvFuser's `ComputeAtLogicalDomainMap`.

In a normalisation, a row is needed both before and after its sum:

>>> f = wb.Fusion()
>>> t = wb.exp(f.input("x", (4, 6)), name="t")
>>> y = f.output(t / wb.sum(t, [1], keep_dim=True))
>>> [axis in unmappable_axes(f._state) for axis in f._state.named("t").logical]
[False, True]
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

from workbench.analysis.dataflow import in_use, readers
from workbench.analysis.id_model.mapping_rules import axis_pairs
from workbench.analysis.inlining.best_effort_replay import ancestry
from workbench.analysis.union_find import UnionFind
from workbench.ids import AxisId, TensorId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor

# An axis with what it runs as: itself, or for a broadcast one of the axes that resolve it.
_Role = tuple[AxisId, AxisId]


class Unmappable(NamedTuple):
    """`consumer` cannot share a loop over the axis, because of `reduction` if there is one."""

    consumer: TensorId
    reduction: TensorId | None


@dataclass(eq=False, slots=True)
class _Loop:
    """What is known of one set of roles. Each integer has a bit per reduction, or per refused join."""

    broadcasts: list[AxisId] = field(default_factory=list)  # those that feed or follow a reduction
    feeds: int = 0
    follows: int = 0
    refused_producers: int = 0
    refused_consumers: int = 0


@per_state
def unmappable_axes(state: State) -> Mapping[AxisId, list[Unmappable]]:
    """Each logical axis that some consumer cannot share, squeezed ones included."""
    loops = _Loops(state)
    found: dict[AxisId, list[Unmappable]] = {}
    for tensor in in_use(state):
        for consumer in readers(state, tensor):
            for axis in tensor.visible:
                if not any(loops.can_share(axis, other) for other in state[consumer].root):
                    found.setdefault(axis, []).append(Unmappable(consumer, loops.blame.get(axis)))
    return found


class _Loops:
    def __init__(self, state: State) -> None:
        self.axes = state.axes
        self.resolved: dict[AxisId, dict[AxisId, None]] = {}
        self.sets = UnionFind[_Role]()
        self.loops: dict[_Role, _Loop] = {}  # by the root of each set
        self.wanted: dict[_Role, dict[_Role, None]] = defaultdict(dict)
        self.feeds: dict[AxisId, int] = defaultdict(int)
        self.follows: dict[AxisId, int] = defaultdict(int)
        self.reductions: list[TensorId] = []
        self.refusals: list[TensorId] = []  # the reduction behind each refused join
        self.blame: dict[AxisId, TensorId] = {}
        tensors = in_use(state)
        self._mark_reductions(tensors)
        for tensor in reversed(tensors):
            self._visit(tensor)
            for producer in (id_ for id_ in tensor.producers if not state[id_].is_cut):
                for ours, theirs in axis_pairs(state[producer], tensor):
                    self.feeds[ours] |= self.feeds[theirs]
                    self._want(ours, theirs)

    def _mark_reductions(self, tensors: Iterable[Tensor]) -> None:
        passed_on: dict[TensorId, int] = {}
        for tensor in tensors:
            behind = 0
            for producer in tensor.producers:
                behind |= passed_on[producer]
            self.follows.update(dict.fromkeys(tensor.root, behind))
            if reduced := [axis for axis in tensor.root if self.axes[axis].is_reduction]:
                self.feeds.update(dict.fromkeys(reduced, bit := 1 << len(self.reductions)))
                self.reductions.append(tensor.id)
                behind |= bit
            passed_on[tensor.id] = behind

    def _visit(self, tensor: Tensor) -> None:
        for axis in tensor.visible:
            self._settle(axis)
        if tensor.root == tensor.logical:
            return
        made = [axis for axis in tensor.logical if axis not in tensor.root]
        if not any(self.axes[axis].is_reduction for axis in made):
            for axis in made:
                for root in ancestry(tensor, [axis]).intersection(tensor.root):
                    if self.axes[root].kind is self.axes[axis].kind:
                        self._want(root, axis)
        for axis in tensor.root:
            self._settle(axis)

    def _roles(self, axis: AxisId) -> list[_Role]:
        return [(axis, resolver) for resolver in self.resolved.get(axis, (axis,))]

    def _loop(self, role: _Role) -> _Loop:
        if role not in self.sets.root:
            self.sets.add([role])
            axis, loop = role[0], self.loops.setdefault(role, _Loop())
            if not self.axes[axis].is_broadcast:
                loop.feeds, loop.follows = self.feeds[axis], self.follows[axis]
            elif self.feeds[axis] or self.follows[axis]:
                loop.broadcasts.append(axis)
        return self.loops[self.sets.root[role]]

    def _want(self, axis: AxisId, consumer: AxisId) -> None:
        for role in self._roles(consumer):
            resolver = role[1] if self.axes[axis].is_broadcast else axis
            if resolver != axis:
                self.resolved.setdefault(axis, {})[resolver] = None
            self.wanted[axis, resolver][role] = None

    def _settle(self, axis: AxisId) -> None:
        for role in self._roles(axis):
            consumers = self.wanted.pop(role, {})
            reduction = self._obstacle(consumers) if len(consumers) > 1 else None
            for other in consumers:
                if reduction is None:
                    self._join(role, other)
                else:
                    self._loop(role).refused_producers |= (bit := 1 << len(self.refusals))
                    self._loop(other).refused_consumers |= bit
                    self.refusals.append(reduction)
                    self.blame[axis] = reduction

    def _obstacle(self, roles: Collection[_Role]) -> TensorId | None:
        """The reduction, if any, that keeps these roles from sharing a loop."""
        if not self.reductions:
            return None
        # Two roles of one loop are enough to stand for all of its roles.
        by_loop: dict[_Loop, list[_Role]] = defaultdict(list)
        for role in roles:
            by_loop[self._loop(role)].append(role)
        marked = [(loop, *self._marks(role[0])) for loop, some in by_loop.items() for role in some[:2]]
        for (a, feeds, _), (b, _, follows) in permutations(marked, 2):
            if both := feeds & follows:
                return self.reductions[both.bit_length() - 1]
            if both := a.refused_producers & b.refused_consumers:
                return self.refusals[both.bit_length() - 1]
        return None

    def _marks(self, axis: AxisId) -> tuple[int, int]:
        """The reductions that are fed, and those that are followed, by axes that share a loop with this."""
        feeds = follows = 0
        real, every = self._loops_of(axis)
        for loop in every:
            if real <= {loop}:
                feeds, follows = feeds | loop.feeds, follows | loop.follows
            for other in loop.broadcasts:
                is_news = self.feeds[other] & ~feeds or self.follows[other] & ~follows
                if is_news and self.can_share(axis, other):
                    feeds, follows = feeds | self.feeds[other], follows | self.follows[other]
        return feeds, follows

    def _join(self, a: _Role, b: _Role) -> None:
        if self._loop(a) is not self._loop(b) and (roots := self.sets.union(a, b)):
            kept, gone = self.loops[roots[0]], self.loops.pop(roots[1])
            kept.broadcasts += gone.broadcasts
            kept.feeds |= gone.feeds
            kept.follows |= gone.follows
            kept.refused_producers |= gone.refused_producers
            kept.refused_consumers |= gone.refused_consumers

    def _loops_of(self, axis: AxisId) -> tuple[set[_Loop], set[_Loop]]:
        """The loops in which the axis runs as a real one, and all its loops."""
        roles = self._roles(axis)
        real = {self._loop(role) for role in roles if not self.axes[role[1]].is_broadcast}
        return real, set(map(self._loop, roles))

    def can_share(self, a: AxisId, b: AxisId) -> bool:
        if a not in self.resolved and b not in self.resolved:
            return self._loop((a, a)) is self._loop((b, b))
        (real_a, every_a), (real_b, every_b) = self._loops_of(a), self._loops_of(b)
        return not (real_a and real_b and len(real_a | real_b) > 1) and not every_a.isdisjoint(every_b)
