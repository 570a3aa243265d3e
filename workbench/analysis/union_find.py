"""Disjoint sets of axes that remember why they were joined."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from workbench.ir.axes import AxisId, Transform
from workbench.ir.ops import TensorId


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
    EXACT_AND_LOOP = auto()


class Link(NamedTuple):
    """A reason to map two axes. `tensor` is the one whose op or inlining gives it."""

    a: AxisId
    b: AxisId
    rule: Rule
    tensor: TensorId | None = None
    transforms: tuple[Transform, ...] = ()


class UnionFind:
    """`root` is always up to date, so that a find is one look-up. A union relabels the smaller set."""

    def __init__(self) -> None:
        self.root: dict[AxisId, AxisId] = {}
        self.members: dict[AxisId, deque[AxisId]] = {}
        self.links: list[Link] = []  # the unions that took effect: a spanning forest of the sets
        self._labels: dict[AxisId, set[Hashable]] = {}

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
