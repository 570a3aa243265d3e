"""Indexing: the path through the transforms, from a tensor's loops to its logical axes.

Every index and every split's predicate in a kernel is derived along such a path. This module only chooses
the transforms and their order. The maths of each step is the transform's own `forward`, `backward` and
`predicates`, at whichever `Sizes` the caller gives, so one path serves both numbers and symbols.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from workbench.analysis.dataflow import reachable
from workbench.arith.expr import ZERO, Expr, as_int
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, refusal
from workbench.ids import AxisId
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize, Sizes, Swizzle, Transform
from workbench.lower.plan.axis_space import AxisSpace, Extents


def within(index: Expr, size: int) -> tuple[Expr, Expr]:
    return index >= 0, index < size


@dataclass(frozen=True, eq=False)
class IndexNode:
    """One axis on the path. `loops` has the positions of the loops that its index depends on."""

    axis: AxisId
    loops: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class IndexStep:
    """One transform on the path. It is usually taken backward, from its outputs to its inputs.

    It is taken forward where the loops were made from a reshape's root axes, and not from its logical ones.
    """

    transform: Transform
    inputs: tuple[IndexNode, ...]
    outputs: tuple[IndexNode, ...]
    is_backward: bool = True

    def take(self, indices: Mapping[IndexNode, Expr], sizes: Sizes, backward: bool) -> dict[IndexNode, Expr]:
        """The raw indices of one side, from those of the other. An axis with no index stands at 0."""
        given, found = (self.outputs, self.inputs) if backward else (self.inputs, self.outputs)
        method = self.transform.backward if backward else self.transform.forward
        return dict(zip(found, method([indices.get(node, ZERO) for node in given], sizes), strict=True))


@dataclass(frozen=True, slots=True)
class DerivedIndex:
    """The index along one axis: as `step` gives it, simplified, and the predicate that keeps it in range."""

    raw: Expr
    value: Expr
    step: IndexStep | None = None  # None for a loop
    predicate: Expr | None = None


@dataclass(frozen=True)
class IndexMap:
    """Maps loop indices to a tensor's logical indices, and back.

    For t[10] after split(0, 4), with loops (o, i):

        evaluate: x = o * 4 + i, under the predicate x < 10
        solve:    o = x // 4, i = x % 4

    Loop promotion may add an axis that the tensor lacks. It is one of the `redundant_axes`, and each of its
    iterations computes the same element again. No node is taken apart twice, so the points of the loops that
    pass the predicates match the logical and redundant indices one to one.
    """

    loops: tuple[IndexNode, ...]
    logical: Mapping[AxisId, IndexNode]  # for the logical axes with more than one element
    redundant_axes: tuple[IndexNode, ...]
    steps: tuple[IndexStep, ...]

    def evaluate(
        self, loop_indices: Sequence[Expr], sizes: Sizes, given: Mapping[IndexNode, Expr] | None = None
    ) -> dict[IndexNode, DerivedIndex]:
        """The index of every node, in the order that they are derived. Some may be `given` instead."""
        values, given = dict(zip(self.loops, loop_indices, strict=True)), given or {}
        derived = {node: DerivedIndex(index, index) for node, index in values.items()}
        for step in self.steps:
            raw = step.take(values, sizes, step.is_backward)
            values |= {node: simplify(given.get(node, index)) for node, index in raw.items()}
            tests = step.transform.predicates([values[x] for x in raw], sizes) if step.is_backward else {}
            derived |= {x: DerivedIndex(raw[x], values[x], step, tests.get(x.axis)) for x in raw}
        return derived

    def solve(
        self, element: Mapping[AxisId, Expr], sizes: Sizes, known: KnownIndices, prefer_known: bool
    ) -> list[Expr]:
        """The loop indices at which an element is computed.

        `known` gives the index along each redundant axis, and with `prefer_known` along any axis that it can.
        """
        derived = self.retrace(element, sizes, known, prefer_known)
        return [derived[node].value for node in self.loops]

    def retrace(
        self, element: Mapping[AxisId, Expr], sizes: Sizes, known: KnownIndices, prefer_known: bool
    ) -> dict[IndexNode, DerivedIndex]:
        """The index of every node on the way that `solve` takes, from the element to the loops."""
        values = {node: element[axis] for axis, node in self.logical.items()}
        values |= {node: known[node.axis] or ZERO for node in self.redundant_axes}
        derived = {node: DerivedIndex(index, index) for node, index in values.items()}
        for step in reversed(self.steps):
            for node, raw in step.take(values, sizes, not step.is_backward).items():
                values[node] = (prefer_known and step.is_backward and known[node.axis]) or simplify(raw)
                derived[node] = DerivedIndex(raw, values[node], step)
        return derived


def index_map(tensor: Tensor, space: AxisSpace, extents: Extents) -> IndexMap:
    """Find the path from the axes that a tensor's loops run as to its logical axes.

    The same path gives a kernel's indices and those with symbolic sizes:

    >>> from workbench.arith.expr import Symbol
    >>> from workbench.arith.printer import format_expr
    >>> from workbench.ir.transforms import SymbolicSizes
    >>> from workbench.lower.binding import Binding
    >>> f = wb.Fusion()
    >>> _ = f.output(wb.neg(f.input("x", ("N",)))).split(0, 4)
    >>> y, space = f._state.live[-1], AxisSpace(f._state, Binding((("N", 10),)))
    >>> path = index_map(y, space, space.extents)
    >>> for sizes in (space.extents, SymbolicSizes(y.axes)):
    ...     x = path.evaluate([Symbol("o"), Symbol("i")], sizes)[path.logical[y.logical[0]]]
    ...     print(format_expr(x.value), "if", format_expr(x.predicate))
    o * 4 + i if o * 4 + i < 10
    o * 4 + i if o * 4 + i < N
    """
    ahead = _bypassed_transforms(tensor, extents)
    made = {axis for transform in ahead for axis in transform.outputs}
    starts = dict.fromkeys((*tensor.logical, *(axis for transform in ahead for axis in transform.inputs)))
    goals = [
        x
        for x in tensor.domains.looped(starts)
        if x not in made and not tensor.axes[x].is_broadcast and extents[x] > 1
    ]
    search = _PathSearch(tensor, space, extents)
    logical = search.reach(goals)
    for transform in ahead:
        inputs = tuple(logical.pop(axis, IndexNode(axis)) for axis in transform.inputs)
        outputs = _depending_on(inputs, transform.outputs)
        search.steps.append(IndexStep(transform, inputs, outputs, is_backward=False))
        logical.update(zip(transform.outputs, outputs, strict=True))
    require_swizzles_fit(tensor, (step.transform for step in search.steps), extents)
    return IndexMap(search.loops, logical, tuple(search.frontier), tuple(search.steps))


def require_swizzles_fit(tensor: Tensor, transforms: Iterable[Transform], sizes: Sizes) -> None:
    """A region or a promotion may give a swizzle's axes other extents than those that it was made for."""
    for swizzle in (transform for transform in transforms if isinstance(transform, Swizzle)):
        if reason := swizzle.kind.obstacle(*(as_int(sizes.extent(axis)) for axis in swizzle.inputs)):
            message = (
                f"The swizzle of {tensor.name} does not fit the part that is computed at a time: {reason}."
            )
            raise refusal(Kind.CANNOT_SWIZZLE, message, tensors=[tensor.id])


def root_indices(tensor: Tensor, logical: Mapping[AxisId, Expr], sizes: Sizes) -> dict[AxisId, Expr]:
    """The rest of the path: the index along each axis from the logical ones to the root, which ops index."""
    indices = dict(logical)
    for transform in reversed(tensor.history(tensor.logical)):
        raw = transform.backward([indices[axis] for axis in transform.outputs], sizes)
        indices.update(zip(transform.inputs, map(simplify, raw), strict=True))
    return indices


def _bypassed_transforms(tensor: Tensor, extents: Extents) -> list[Transform]:
    """The transforms from root to logical that the loops skip, once they are propagated into a reshape."""
    behind = set(tensor.history(tensor.loop))
    ahead = [transform for transform in tensor.history(tensor.logical) if transform not in behind]
    evaluate = extents.binding.evaluate
    if any(isinstance(t, Resize) and max(evaluate(t.left), evaluate(t.right)) > 0 for t in ahead):
        message = (
            f"The loops of {tensor.name} iterate over its unpadded axes, so the padding would never be "
            f"written. Propagate from {tensor.name} or a later tensor instead."
        )
        raise refusal(Kind.CANNOT_INDEX, message, tensors=[tensor.id], axes=tensor.loop)
    for transform in ahead:
        expands = any(x.is_broadcast and evaluate(x.size) > 1 for x in tensor.domain(transform.inputs))
        if expands and any(
            not x.is_broadcast and extents[x.id] > 1 for x in tensor.domain(transform.outputs)
        ):
            message = (
                f"The loops of {tensor.name} iterate over an expanded broadcast axis of its root domain, "
                "which has only one iteration, so most of its elements would never be written. Derive its "
                "loops from its logical domain instead."
            )
            raise refusal(Kind.CANNOT_INDEX, message, tensors=[tensor.id], axes=tensor.loop)
    return ahead


def _depending_on(nodes: Iterable[IndexNode], axes: Iterable[AxisId]) -> tuple[IndexNode, ...]:
    loops = frozenset(loop for node in nodes for loop in node.loops)
    return tuple(IndexNode(axis, loops) for axis in axes)


class _PathSearch:
    """Takes transforms backward from a tensor's loops. `frontier` has the nodes that no step has used yet.

    It follows the tensor's own transforms. Once a loop is promoted, it follows those of any mapped axis.
    """

    def __init__(self, tensor: Tensor, space: AxisSpace, extents: Extents) -> None:
        self._tensor, self._space, self._extents = tensor, space, extents
        self._is_promoted = any(map(space.promotion.is_promoted, tensor.loop))
        promoted = enumerate(map(space.promotion.promoted, tensor.loop))
        self.loops = tuple(IndexNode(axis, frozenset([position])) for position, axis in promoted)
        self.frontier, self.steps = list(self.loops), list[IndexStep]()

    def reach(self, goals: Sequence[AxisId]) -> dict[AxisId, IndexNode]:
        """The node of each of these axes."""
        found: dict[AxisId, IndexNode] = {}
        while True:
            found |= {x: node for x in goals if x not in found and (node := self._pop(x, self.frontier))}
            if not (missing := {self._group(axis) for axis in goals if axis not in found}):
                return found
            useful = (
                transform
                for node in self.frontier
                for transform in self._definitions(node.axis)
                if all(step.transform is not transform for step in self.steps)
                and any(self._leads_to(missing, source, node.axis) for source in transform.inputs)
            )
            if not any(map(self._step_back, useful)):
                message = (
                    f"{self._tensor.name} cannot be indexed: its loops are promoted to axes from which the "
                    "indices of its own axes cannot be derived. Inline it, or its producers, less deeply."
                )
                raise refusal(Kind.CANNOT_INDEX, message, tensors=[self._tensor.id], axes=self._tensor.loop)

    def _group(self, axis: AxisId) -> AxisId:
        return self._space.group(axis) if self._is_promoted else axis

    def _definitions(self, axis: AxisId) -> Sequence[Transform]:
        own = self._tensor.definitions.get(axis)
        return self._space.definitions(axis) if self._is_promoted else [own] if own else []

    def _leads_to(self, goals: set[AxisId], axis: AxisId, came_from: AxisId) -> bool:
        """Whether more steps could get from `axis` to one of these groups, without following a cycle."""

        def sources(group: AxisId) -> set[AxisId]:
            inputs = {self._group(x) for transform in self._definitions(group) for x in transform.inputs}
            return inputs - {self._group(came_from)}

        return not goals.isdisjoint(reachable([self._group(axis)], sources))

    def _pop(self, axis: AxisId, pool: list[IndexNode]) -> IndexNode | None:
        group = self._group(axis)
        # The axis itself goes before its twin, where a tensor has two axes of one group.
        for node in sorted(pool, key=lambda node: node.axis != axis):
            if self._group(node.axis) == group and self._extents[node.axis] == self._extents[axis]:
                pool.remove(node)
                return node
        return None

    def _step_back(self, transform: Transform) -> bool:
        """Take the transform backward, if the frontier has all its outputs of more than one element."""
        rest = list(self.frontier)
        found = {axis: self._pop(axis, rest) for axis in transform.outputs}
        if any(node is None and self._extents[axis] > 1 for axis, node in found.items()):
            return False
        inputs = _depending_on(filter(None, found.values()), transform.inputs)
        outputs = tuple(node or IndexNode(axis) for axis, node in found.items())
        self.steps.append(IndexStep(transform, inputs, outputs))
        self.frontier = [*rest, *inputs]
        return True


class KnownIndices:
    """The index along any axis of the fusion that follows from the indices along some. Else it is None."""

    def __init__(self, space: AxisSpace, given: Mapping[IndexNode, DerivedIndex]) -> None:
        self._space = space
        self._values: dict[AxisId, Expr | None] = {}
        self._pending = deque((node.axis, index.value) for node, index in given.items())

    def __getitem__(self, axis: AxisId) -> Expr | None:
        space, group = self._space, self._space.group(axis)
        # Go back no further than needed, since reshapes lead all the way to the inputs.
        while self._pending and group not in self._values:
            self._step_back(*self._pending.popleft())
        if group not in self._values:
            self._values[group] = None  # which also ends a cycle
            for transform in space.definitions(axis):
                inputs = [index for source in transform.inputs if (index := self[source])]
                if len(inputs) == len(transform.inputs):
                    place = list(map(space.group, transform.outputs)).index(group)
                    self._values[group] = simplify(transform.forward(inputs, space.extents)[place])
        return self._values[group]

    def _step_back(self, axis: AxisId, raw: Expr) -> None:
        space, values = self._space, self._values
        if values.setdefault(space.group(axis), simplify(raw)) != simplify(raw):
            return
        for transform in space.definitions(axis):
            outputs = [index for output in transform.outputs if (index := values.get(space.group(output)))]
            if len(outputs) == len(transform.outputs):
                found = zip(transform.inputs, transform.backward(outputs, space.extents), strict=True)
                self._pending += [(x, index) for x, index in found if space.group(x) not in values]
