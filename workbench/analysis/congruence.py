"""A union-find that carries each union through the transforms, forwards and backwards."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import product

from workbench.analysis.edges import Edge, Nodes
from workbench.analysis.union_find import Link, Rule, UnionFind
from workbench.ir.axes import AxisId, IterDomain, Merge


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
