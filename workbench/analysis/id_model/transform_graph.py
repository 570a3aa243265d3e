"""Transforms as the edges of a graph whose nodes are axes, or groups of them."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from workbench.analysis.dataflow import in_use
from workbench.ir.domain import AxisId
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

    def between(self, group: Callable[[AxisId], AxisId]) -> Edge:
        inputs, outputs = tuple(map(group, self.inputs)), tuple(map(group, self.outputs))
        return Edge(self.action, inputs, outputs, self.transform)


class Scope(NamedTuple):
    tensors: tuple[Tensor, ...]
    edges: tuple[Edge, ...]


@per_state
def scopes(state: State) -> tuple[Scope, Scope]:
    """The tensors that nvFuser sees, and the dead ones. Until there is an output, none is dead."""
    live = in_use(state)
    ids = {tensor.id for tensor in live}
    actions: dict[object, int] = {}

    def scope(tensors: tuple[Tensor, ...]) -> Scope:
        edges = [
            Edge(actions.setdefault(t.signature, len(actions)), t.inputs, t.outputs, t)
            for tensor in tensors
            for t in tensor.transforms
        ]
        return Scope(tensors, tuple(edges))

    return scope(live), scope(tuple(tensor for tensor in state.order if tensor.id not in ids))


def grouped(edges: Iterable[Edge], group: Callable[[AxisId], AxisId]) -> list[Edge]:
    """The distinct edges between groups."""
    found: dict[object, Edge] = {}
    for edge in edges:
        lifted = edge.between(group)
        found.setdefault(lifted[:3], lifted)
    return list(found.values())


def uses_of(edges: Iterable[Edge]) -> Mapping[AxisId, list[Edge]]:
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
