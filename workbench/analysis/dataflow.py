"""Which tensors feed which, counting only those that an output needs.

>>> f = wb.Fusion()
>>> x = f.input("x", (4,))
>>> y, unused = f.output(wb.exp(x, name="y")), wb.neg(x)
>>> [f._state[id_].name for id_ in sorted(downstream(f._state, TensorId(0)))]
['x', 'y']
"""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from workbench.ids import TensorId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor

Node = TypeVar("Node", bound=Hashable)


def reachable(starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> dict[Node, Node]:
    """A breadth-first search. It gives each node, nearest first, with the one that it was reached from."""
    parents = {start: start for start in starts}
    for node in (pending := list(parents)):
        for other in successors(node):
            if other not in parents:
                parents[other] = node
                pending.append(other)
    return parents


def shortest_path(start: Node, goal: Node, successors: Callable[[Node], Iterable[Node]]) -> tuple[Node, ...]:
    """The nodes from `start` to `goal`, both included. It is empty if there is no path.

    >>> shortest_path(1, 6, lambda n: [n + 1, n * 2] if n < 6 else [])
    (1, 2, 3, 6)
    """
    parents, path = reachable([start], successors), [goal]
    while goal in parents and path[-1] != start:
        path.append(parents[path[-1]])
    return tuple(reversed(path)) if goal in parents else ()


def in_use(state: State) -> tuple[Tensor, ...]:
    """The tensors that a schedule covers, producers first: all of them until there is an output."""
    return state.live if state.outputs else state.order


@per_state
def _ids_in_use(state: State) -> frozenset[TensorId]:
    return frozenset(tensor.id for tensor in in_use(state))


def readers(state: State, tensor: Tensor) -> list[TensorId]:
    """The consumers that are in use."""
    used = _ids_in_use(state)
    return [consumer for consumer in tensor.consumers if consumer in used]


def siblings(state: State, tensor: Tensor) -> tuple[TensorId, ...]:
    """The other results of its op, or the reductions in use that it is grouped with."""
    if group := state.reduction_group(tensor.id):
        return tuple(id_ for id_ in group if id_ != tensor.id and id_ in _ids_in_use(state))
    return tensor.siblings


def upstream(state: State, tensor: TensorId) -> set[TensorId]:
    """The tensor and all that it is computed from."""
    return set(reachable([tensor], lambda id_: state[id_].producers))


def downstream(state: State, tensor: TensorId) -> set[TensorId]:
    """The tensor and all in use that are computed from it."""
    return set(reachable([tensor], lambda id_: readers(state, state[id_])))


def with_siblings(state: State, tensors: Iterable[TensorId]) -> set[TensorId]:
    return {id_ for tensor in tensors for id_ in (tensor, *siblings(state, state[tensor]))}
