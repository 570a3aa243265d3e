"""Between the indices of a tensor's loops and its coordinates, in both directions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.arith.expr import ZERO, Expr
from workbench.arith.simplify import simplify
from workbench.ir.domain import AxisId
from workbench.ir.transforms import Transform
from workbench.lower.plan.axis_space import Extents


def backward(transform: Transform, outputs: Sequence[Expr], extents: Extents) -> tuple[Expr, ...]:
    """The simplified indices of a transform's inputs."""
    return tuple(map(simplify, transform.backward(outputs, extents)))


def forward(transform: Transform, inputs: Sequence[Expr], extents: Extents) -> tuple[Expr, ...]:
    """The simplified indices of a transform's outputs."""
    return tuple(map(simplify, transform.forward(inputs, extents)))


def within(index: Expr, size: int) -> tuple[Expr, Expr]:
    return index >= 0, index < size


@dataclass(frozen=True, eq=False)
class IndexNode:
    """One axis on the way back from the loops. `loops` numbers those that its index depends on."""

    axis: AxisId
    loops: frozenset[int]


@dataclass(frozen=True, slots=True)
class IndexStep:
    transform: Transform
    outputs: tuple[IndexNode, ...]
    inputs: tuple[IndexNode, ...]
    is_undone: bool = True  # else it is applied, where the loops start from the root and not the logical axes


@dataclass(frozen=True, slots=True)
class Indices:
    """The index of each node, and the tests that keep an overrunning split in range."""

    values: Mapping[IndexNode, Expr]
    tests: tuple[tuple[IndexNode, Expr], ...]


@dataclass(frozen=True)
class IndexMap:
    """A bijection between the points of the loops that pass the tests, and the coordinates with the redundant_axes.

    Each node is taken apart at most once, which is what makes it one. An extra is an axis that the tensor
    lacks and promotion brought in: it is computed again for each.
    """

    loops: tuple[IndexNode, ...]
    coordinates: Mapping[AxisId, IndexNode]  # for the logical axes with more than one element
    redundant_axes: tuple[IndexNode, ...]
    moves: tuple[IndexStep, ...]
    extents: Extents

    def evaluate(self, loop_indices: Sequence[Expr]) -> Indices:
        values = dict(zip(self.loops, loop_indices, strict=True))
        tests: list[tuple[IndexNode, Expr]] = []
        for move in self.moves:
            if not move.is_undone:
                found = forward(
                    move.transform, [values.get(node, ZERO) for node in move.inputs], self.extents
                )
                values.update(zip(move.outputs, found, strict=True))
                continue
            outputs = [values.get(node, ZERO) for node in move.outputs]
            inputs = backward(move.transform, outputs, self.extents)
            values.update(zip(move.inputs, inputs, strict=True))
            predicates = move.transform.predicates(inputs, self.extents)
            tests += [(node, predicates[node.axis]) for node in move.inputs if node.axis in predicates]
        return Indices(values, tuple(tests))

    def solve(
        self, coordinates: Mapping[AxisId, Expr], known: Callable[[AxisId], Expr | None], trusting: bool
    ) -> list[Expr]:
        """The loop indices at these coordinates. `known` gives the redundant_axes, and if `trusting` any axis."""
        values = {node: coordinates[axis] for axis, node in self.coordinates.items()}
        values.update({node: known(node.axis) or ZERO for node in self.redundant_axes})
        for move in reversed(self.moves):
            if not move.is_undone:
                found = backward(
                    move.transform, [values.get(node, ZERO) for node in move.outputs], self.extents
                )
                values.update(zip(move.inputs, found, strict=True))
                continue
            found = forward(move.transform, [values[node] for node in move.inputs], self.extents)
            for node, value in zip(move.outputs, found, strict=True):
                values[node] = (known(node.axis) if trusting else None) or value
        return [values[node] for node in self.loops]


def continue_map(index_map: IndexMap, transforms: Iterable[Transform]) -> IndexMap:
    """The map to the axes that `transforms` make of its coordinates."""
    coordinates, moves = dict(index_map.coordinates), list(index_map.moves)
    for transform in transforms:
        inputs = tuple(coordinates.pop(axis, IndexNode(axis, frozenset())) for axis in transform.inputs)
        depends = frozenset[int]().union(*(node.loops for node in inputs))
        moves.append(
            IndexStep(transform, tuple(IndexNode(axis, depends) for axis in transform.outputs), inputs, False)
        )
        coordinates.update(zip(transform.outputs, moves[-1].outputs, strict=True))
    return replace(index_map, coordinates=coordinates, moves=tuple(moves))


def find_map(
    loops: Sequence[AxisId],
    logical: Iterable[AxisId],
    key: Callable[[AxisId], int],
    makers: Callable[[AxisId], Sequence[Transform]],
    extents: Extents,
) -> IndexMap | None:
    """Undo transforms from `loops` until every `logical` axis is reached. None if one cannot be."""
    nodes = tuple(IndexNode(axis, frozenset([number])) for number, axis in enumerate(loops))
    frontier, missing = list(nodes), list(logical)
    coordinates: dict[AxisId, IndexNode] = {}
    moves: list[IndexStep] = []

    def leads_on(axis: AxisId, came_from: AxisId) -> bool:
        """Whether undoing more transforms could get from `axis` to a logical axis that is still missing."""
        wanted, seen, pending = set(map(key, missing)), {key(came_from), key(axis)}, [axis]
        while pending:
            if key(at := pending.pop()) in wanted:
                return True
            sources = {key(source): source for transform in makers(at) for source in transform.inputs}
            pending += [source for group, source in sources.items() if group not in seen]
            seen.update(sources)
        return False

    def take(axis: AxisId, pool: list[IndexNode]) -> IndexNode | None:
        # The axis itself goes before its twin, where a tensor has two axes of one set.
        for node in sorted(pool, key=lambda node: node.axis != axis):
            if key(node.axis) == key(axis) and extents[node.axis] == extents[axis]:
                pool.remove(node)
                return node
        return None

    def undo(transform: Transform) -> bool:
        rest = list(frontier)
        outputs = [take(axis, rest) for axis in transform.outputs]
        if any(
            node is None and extents[axis] > 1 for node, axis in zip(outputs, transform.outputs, strict=True)
        ):
            return False
        depends = frozenset[int]().union(*(node.loops for node in outputs if node))
        found = tuple(
            node or IndexNode(axis, depends) for node, axis in zip(outputs, transform.outputs, strict=True)
        )
        moves.append(
            IndexStep(transform, found, tuple(IndexNode(axis, depends) for axis in transform.inputs))
        )
        frontier[:] = [*rest, *moves[-1].inputs]
        return True

    while True:
        for axis in list(missing):
            if node := take(axis, frontier):
                coordinates[axis] = node
                missing.remove(axis)
        if not missing:
            return IndexMap(nodes, coordinates, tuple(frontier), tuple(moves), extents)
        useful = (
            transform
            for node in list(frontier)
            for transform in makers(node.axis)
            if all(move.transform is not transform for move in moves)
            and any(leads_on(source, node.axis) for source in transform.inputs)
        )
        if not any(map(undo, useful)):
            return None
