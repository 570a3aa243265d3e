"""Transforms as the edges of a graph over axes, and the congruence closure of a mapping on that graph.

Once two axes are mapped, so are the outputs of like transforms of them. nvFuser calls this a `ValGraph`.

>>> f = wb.Fusion()
>>> x = f.input("x", (12,))
>>> y = f.output(wb.exp(x))
>>> _ = x.split(0, 4), y.split(0, 4)
>>> live, _ = scopes(f._state)
>>> sets = Congruence(f._state.axes)
>>> sets.add_scope(live)
>>> sets.join([Link(*(tensor.root[0] for tensor in live.tensors), Rule.OP)])
>>> [link.rule.name for link in sets.links]
['OP', 'FORWARD', 'FORWARD']
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

from workbench.analysis.dataflow import in_use
from workbench.analysis.union_find import UnionFind
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import IterDomain
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Transform

Nodes = tuple[AxisId, ...]


class Edge(NamedTuple):
    """`action` is equal for transforms that do the same to their inputs. `transform` is one example."""

    action: int
    inputs: Nodes
    outputs: Nodes
    transform: Transform


class Scope(NamedTuple):
    """Some tensors, with all their transforms."""

    tensors: tuple[Tensor, ...]
    edges: tuple[Edge, ...]


@per_state
def scopes(state: State) -> tuple[Scope, Scope]:
    """The tensors that nvFuser sees, and the dead ones. Until there is an output, none is dead."""
    live = in_use(state)
    ids = {tensor.id for tensor in live}
    actions: dict[object, int] = {}

    def scope(tensors: tuple[Tensor, ...]) -> Scope:
        every = (transform for tensor in tensors for transform in tensor.transforms)
        edges = (Edge(actions.setdefault(t.signature, len(actions)), t.inputs, t.outputs, t) for t in every)
        return Scope(tensors, tuple(edges))

    return scope(live), scope(tuple(tensor for tensor in state.order if tensor.id not in ids))


def grouped(edges: Iterable[Edge], group: Callable[[AxisId], AxisId]) -> list[Edge]:
    """The distinct edges between groups."""
    found: dict[object, Edge] = {}
    for edge in edges:
        lifted = Edge(edge.action, (*map(group, edge.inputs),), (*map(group, edge.outputs),), edge.transform)
        found.setdefault(lifted[:3], lifted)
    return list(found.values())


def uses_of(edges: Iterable[Edge]) -> Mapping[AxisId, list[Edge]]:
    """The edges that take each node as an input."""
    uses: defaultdict[AxisId, list[Edge]] = defaultdict(list)
    for edge in edges:
        for node in dict.fromkeys(edge.inputs):
            uses[node].append(edge)
    return uses


def in_order(edges: Collection[Edge], starts: Iterable[AxisId]) -> Iterator[Edge]:
    """Each edge after all that define its inputs. A cycle, as reshapes can make, is cut where it is met."""
    uses = uses_of(edges)
    awaited = Counter(node for edge in edges for node in edge.outputs)
    ready = deque([*(node for node in uses if not awaited[node]), *starts])
    reached: deque[AxisId] = deque()
    done: set[int] = set()
    while ready or reached:
        if (node := (ready or reached).popleft()) in done:
            continue
        done.add(node)
        for edge in uses.get(node, ()):
            if done.issuperset(edge.inputs):
                yield edge
                for output in edge.outputs:
                    awaited[output] -= 1
                    (reached if awaited[output] else ready).append(output)


class Rule(Enum):
    """Why two axes are mapped."""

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


class Link(NamedTuple):
    """A reason to map two axes. `tensor` is the one whose op or inlining gives it."""

    a: AxisId
    b: AxisId
    rule: Rule
    tensor: TensorId | None = None
    transforms: tuple[Transform, ...] = ()


class Congruence(UnionFind[AxisId]):
    """Sets of axes that keep the reason for each union, and spread each union through like transforms.

    Only one of each set of congruent transforms is kept, so that unions of large sets stay cheap.
    """

    def __init__(self, axes: Mapping[AxisId, IterDomain]) -> None:
        super().__init__()
        self.links: list[Link] = []  # the unions that took effect: a spanning forest of the sets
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

    def add_scope(self, scope: Scope) -> None:
        """Add the axes of some tensors, each in a set of its own, and the transforms between them."""
        self.add(axis for tensor in scope.tensors for axis in tensor.axes)
        for edge in scope.edges:
            self._by_inputs[edge.action, edge.inputs] = edge
            for axis in edge.inputs:
                self._uses.setdefault(axis, []).append(edge)
            for axis in edge.outputs:
                self._definitions[axis] = [edge]

    def join(self, links: Iterable[Link]) -> None:
        for link in links:
            pending = [link]
            while pending:
                link = pending.pop()
                if roots := self.union(link.a, link.b):
                    self.links.append(link)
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
        root, outputs = self.root, zip(first.outputs, second.outputs, strict=True)
        if first.action != second.action or any(root[a] != root[b] for a, b in outputs):
            return False
        if len(first.inputs) == 1:
            return True
        # 2·6 and 3·4 give the same axis, so one pair of inputs must be known to agree.
        pairs = [(root[a], root[b]) for a, b in zip(first.inputs, second.inputs, strict=True)]
        return any(a == b for a, b in pairs) or any(self._share_an_extent(a, b) for a, b in pairs)

    def _share_an_extent(self, a: AxisId, b: AxisId) -> bool:
        extents = {self._axes[axis].extent for axis in self.members[a]}
        return any(self._axes[axis].extent in extents for axis in self.members[b])
