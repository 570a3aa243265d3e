"""Disjoint sets of axes that remember why they were joined."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import pairwise, product
from typing import NamedTuple

from workbench.analysis.id_model.transform_graph import Edge, Nodes
from workbench.ir.domain import AxisId, IterDomain
from workbench.ir.op import TensorId
from workbench.ir.transforms import Merge, Transform


class Rule(Enum):
    OP = auto()  # an op reads one axis along the other
    SIBLING = auto()
    TWIN = auto()  # one was made to stand for the other
    RESOLVED = auto()  # an op stretches a broadcast
    FORWARDED = auto()  # a merge with an axis that the other tensor lacks
    FORWARD = auto()  # like transforms of mapped inputs
    BACKWARD = auto()  # like transforms with mapped outputs
    TRIVIAL = auto()  # a split or merge that changes no index
    DIVISIBLE = auto()  # the same outermost piece, reached in two ways
    INLINED = auto()
    GIVEN = auto()  # the client needs no reason


class Link(NamedTuple):
    """A reason to map two axes. `tensor` is the one whose op or inlining gives it."""

    a: AxisId
    b: AxisId
    rule: Rule
    tensor: TensorId | None = None
    transforms: tuple[Transform, ...] = ()


class UnionFind:
    """`root` is always up to date, so that a find is one look-up. A union relabels the smaller set."""

    def __init__(self, axes: Iterable[AxisId] = ()) -> None:
        self.root: dict[AxisId, AxisId] = {}
        self.members: dict[AxisId, deque[AxisId]] = {}
        self.links: list[Link] = []  # the unions that took effect: a spanning forest of the sets
        self._labels: dict[AxisId, set[Hashable]] = {}
        self.add(axes)

    def add(self, axes: Iterable[AxisId]) -> None:
        for axis in axes:
            self.root[axis] = axis
            self.members[axis] = deque((axis,))

    def keep_apart(self, axes: Iterable[AxisId], label: Hashable) -> None:
        """From now on, refuse any union that would join the sets of two of these axes."""
        for axis in axes:
            self._labels.setdefault(self.root[axis], set()).add(label)

    def join(self, links: Iterable[Link]) -> None:
        for link in links:
            self._union(link)

    def unite(self, members: Iterable[int]) -> None:
        """Make one set of all these, for a client that will not ask why."""
        self.join(Link(a, b, Rule.GIVEN) for a, b in pairwise(members))

    def _union(self, link: Link) -> tuple[AxisId, AxisId] | None:
        """The surviving root and the absorbed one, if two sets became one. `a`'s members go first."""
        kept, gone = self.root[link.a], self.root[link.b]
        if kept == gone or self._are_apart(kept, gone):
            return None
        first, second = self.members[kept], self.members[gone]
        if len(first) < len(second):
            kept, gone = gone, kept
            second.extendleft(reversed(first))
        else:
            first.extend(second)
        for axis in self.members.pop(gone):
            self.root[axis] = kept
        if gone in self._labels:
            self._labels.setdefault(kept, set()).update(self._labels.pop(gone))
        self.links.append(link)
        return kept, gone

    def _are_apart(self, a: AxisId, b: AxisId) -> bool:
        return a in self._labels and not self._labels[a].isdisjoint(self._labels.get(b, ()))


def chain_of_links(links: Sequence[Link], start: AxisId, goal: AxisId) -> list[Link] | None:
    """The links that lead from `start` to `goal`, in order, or None if none do."""
    touching: defaultdict[AxisId, list[Link]] = defaultdict(list)
    for link in links:
        touching[link.a].append(link)
        touching[link.b].append(link)
    onward: dict[AxisId, tuple[Link, AxisId] | None] = {goal: None}
    pending = [goal]
    while pending:
        axis = pending.pop()
        for link in touching[axis]:
            if (other := link.a if link.b == axis else link.b) not in onward:
                onward[other] = link, axis
                pending.append(other)
    if start not in onward:
        return None
    chain = []
    while hop := onward[start]:
        link, start = hop
        chain.append(link)
    return chain


class Congruence(UnionFind):
    """Only one of each set of congruent transforms is kept, so that unions of large sets stay cheap."""

    def __init__(self, axes: Mapping[AxisId, IterDomain]) -> None:
        super().__init__()
        self._axes = axes
        self._uses: dict[AxisId, list[Edge]] = {}
        self._definitions: dict[AxisId, list[Edge]] = {}
        self._by_inputs: dict[tuple[int, Nodes], Edge] = {}

    def copy(self) -> Congruence:
        """The same sets, with none kept apart."""
        other = Congruence(self._axes)
        other.root, other.links, other._by_inputs = dict(self.root), list(self.links), dict(self._by_inputs)
        other.members = {root: members.copy() for root, members in self.members.items()}
        other._uses = {root: list(uses) for root, uses in self._uses.items()}
        other._definitions = dict(self._definitions)
        return other

    def add_edges(self, edges: Iterable[Edge]) -> None:
        """Add the transforms between axes that have not been joined to any yet."""
        for edge in edges:
            self._by_inputs[edge.action, edge.inputs] = edge
            for axis in edge.inputs:
                self._uses.setdefault(axis, []).append(edge)
            for axis in edge.outputs:
                self._definitions[axis] = [edge]

    def join(self, links: Iterable[Link]) -> None:
        for link in links:
            pending = [link]
            while pending:
                if roots := self._union(pending.pop()):
                    pending += reversed([*self._forwards(*roots), *self._backwards(*roots)])

    def _key(self, edge: Edge) -> tuple[int, Nodes]:
        return edge.action, tuple(map(self.root.__getitem__, edge.inputs))

    def _forwards(self, kept: AxisId, gone: AxisId) -> Iterator[Link]:
        for edge in self._uses.pop(gone, ()):
            twin = self._by_inputs.setdefault(self._key(edge), edge)
            if twin is edge:
                self._uses.setdefault(kept, []).append(edge)
            else:
                for a, b in zip(twin.outputs, edge.outputs, strict=True):
                    yield Link(a, b, Rule.FORWARD, None, (twin.transform, edge.transform))

    def _backwards(self, kept: AxisId, gone: AxisId) -> Iterator[Link]:
        if gone not in self._definitions:
            return
        ours = {self._key(edge): edge for edge in self._definitions.get(kept, ())}
        theirs = {key: edge for edge in self._definitions.pop(gone) if (key := self._key(edge)) not in ours}
        self._definitions[kept] = [*ours.values(), *theirs.values()]
        for first, second in product(ours.values(), theirs.values()):
            if self._have_mapped_inputs(first, second):
                for a, b in zip(first.inputs, second.inputs, strict=True):
                    yield Link(a, b, Rule.BACKWARD, None, (first.transform, second.transform))

    def _have_mapped_inputs(self, first: Edge, second: Edge) -> bool:
        root = self.root
        if first.action != second.action or [root[x] for x in first.outputs] != [
            root[x] for x in second.outputs
        ]:
            return False
        if not isinstance(first.transform, Merge):
            return True
        # 2·6 and 3·4 give the same axis, so one pair of inputs must be known to agree.
        pairs = [(root[a], root[b]) for a, b in zip(first.inputs, second.inputs, strict=True)]
        return any(a == b for a, b in pairs) or any(self._share_an_extent(a, b) for a, b in pairs)

    def _share_an_extent(self, a: AxisId, b: AxisId) -> bool:
        extents = {self._axes[axis].extent for axis in self.members[a]}
        return any(self._axes[axis].extent in extents for axis in self.members[b])
