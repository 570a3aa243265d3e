"""Which part of each tensor each device holds.

A tensor with a mesh is sharded as its own `DID` axes say. One with no mesh follows its producers, and then
its consumers, as under nvFuser's `PropagateShardingsPass`.

>>> f = wb.Fusion()
>>> x = f.input("x", (8, 6))
>>> y = f.output(wb.reshape(x, (48,), name="y"))
>>> _ = x.set_device_mesh([0, 1]).split(0, 2, inner=False).parallelize(0, "DIDx")
>>> [sharded] = Shardings(f._state, {})[y._id].axes.values()
>>> sharded.run, sharded.count
(24, 2)
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from workbench.analysis.dataflow import in_use, readers
from workbench.analysis.id_model.mapping_rules import axis_pairs
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Number, Symbol
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.mesh import DeviceMesh
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge, Split

_EXAMPLE_SHARD = 3
Place = Mapping[ParallelType, int]  # a device's index along each dimension of a mesh


@dataclass(frozen=True, slots=True)
class ShardedAxis:
    """The `count` devices take turns along `axis`, `run` elements each: index i is on `i // run % count`."""

    axis: AxisId
    run: int
    count: int

    @property
    def period(self) -> int:
        return self.run * self.count

    def overlaps(self, other: ShardedAxis) -> bool:
        return self.axis == other.axis and self.run < other.period and other.run < self.period


@dataclass(slots=True)
class Sharding:
    """Along a dimension of the mesh that is not in `axes`, each device holds the same elements.

    Along one in `reduced`, each device reduces a part of the terms, and the devices then combine those.
    """

    mesh: DeviceMesh | None = None
    axes: dict[ParallelType, ShardedAxis] = field(default_factory=dict)  # over the logical domain
    reduced: dict[ParallelType, ShardedAxis] = field(default_factory=dict)


@per_state
def is_distributed(state: State) -> bool:
    """Whether any tensor has a mesh or a `DID` axis."""
    return any(tensor.mesh or any(device_axes(tensor)) for tensor in in_use(state))


def device_axes(tensor: Tensor) -> Iterator[IterDomain]:
    """Its `DID` loops. Along a broadcast all devices hold the same, so that does not count."""
    return (axis for axis in tensor.domain(tensor.loop) if axis.parallel.is_device and not axis.is_broadcast)


def splits_to(tensor: Tensor, axis: AxisId) -> list[Split] | None:
    """The splits that make a loop from a logical axis, outermost first. None if it is made otherwise."""
    splits: list[Split] = []
    while axis not in tensor.logical:
        if not isinstance(split := tensor.definitions.get(axis), Split):
            return None
        splits.insert(0, split)
        axis = split.source
    return splits


def _device_counts(tensor: Tensor, mesh: DeviceMesh | None) -> Iterator[tuple[AxisId, int, bool]]:
    """Each sharded logical axis, with the number of devices along it and whether a split divides it."""
    for axis in device_axes(tensor):
        splits, count = splits_to(tensor, axis.id), mesh and mesh.size(axis.parallel)
        if splits is not None and count:
            yield splits[0].source if splits else axis.id, count, bool(splits)


def whole_shape(tensor: Tensor, shard: Sequence[int]) -> tuple[int, ...]:
    """The shape of an input, given that of the shard which nvFuser is passed on one device."""
    counts = list(_device_counts(tensor, tensor.mesh))
    factors = (math.prod(n for axis, n, _ in counts if axis == own) for own in tensor.visible)
    return tuple(size * factor for size, factor in zip(shard, factors, strict=True))


def sharded_examples(state: State) -> dict[str, int]:
    """An example value for each symbolic size that is sharded, which its devices share evenly."""
    sizes: dict[str, int] = {}
    usual = next((tensor.mesh for tensor in state if tensor.mesh), None)
    for tensor in state if usual else ():
        own: dict[str, int] = {}
        for axis, count, is_split in _device_counts(tensor, tensor.mesh or usual):
            if isinstance(size := tensor.axes[axis].extent, Symbol):
                own[size.name] = own.get(size.name, _EXAMPLE_SHARD if is_split else 1) * count
        sizes |= {name: math.lcm(size, sizes.get(name, 1)) for name, size in own.items()}
    return sizes


class Shardings:
    """The sharding of each tensor in use, at these sizes. A `DID` axis that breaks a rule is left out."""

    def __init__(self, state: State, sizes: Mapping[str, Number]) -> None:
        self.state, self._sizes = state, sizes
        self._found = {tensor.id: self._declared(tensor) for tensor in in_use(state)}
        free = [tensor for tensor in in_use(state) if not tensor.mesh]
        for tensor in free:
            self._follow_producers(tensor)
        for tensor in reversed(free):
            self._follow_consumers(tensor)
        for tensor in (tensor for tensor in free if not self[tensor.id].mesh):
            self._follow_producers(tensor)

    def __getitem__(self, tensor: TensorId) -> Sharding:
        return self._found[tensor]

    def extent(self, axis: AxisId) -> int:
        return int(evaluate(self.state.axes[axis].extent, self._sizes) or 0)

    def divides(self, split: Split) -> bool:
        return self.extent(split.outer) * self.extent(split.inner) == self.extent(split.source)

    def places(self, tensor: Tensor) -> dict[int, Place]:
        """The devices that hold the tensor."""
        mesh = self[tensor.id].mesh
        return dict(mesh.places()) if mesh else {}

    def runs(self, tensor: Tensor, axis: AxisId, place: Place) -> Iterator[range]:
        """The indices that one device holds along a logical axis, in runs."""

        def within(whole: range, turns: list[tuple[ParallelType, ShardedAxis]]) -> Iterator[range]:
            if not turns:
                yield whole
                return
            (parallel, sharded), *inner = turns
            for start in range(whole.start + place[parallel] * sharded.run, whole.stop, sharded.period):
                yield from within(range(start, start + sharded.run), inner)

        turns = [
            (parallel, x) for parallel, x in self[tensor.id].axes.items() if x.axis == axis and x.count > 1
        ]
        turns.sort(key=lambda turn: -turn[1].run)
        return within(range(self.extent(axis)), turns) if self.extent(axis) else iter(())

    def shard_text(self, tensor: Tensor, place: Place) -> str:
        """As a slice in NumPy. An axis that is held in several runs shows the first two."""

        def along(axis: AxisId) -> str:
            runs = list(islice(self.runs(tensor, axis, place), 3))
            if not runs or len(runs[0]) == self.extent(axis):
                return ":"
            return " & ".join(f"{run.start}:{run.stop}" for run in runs[:2]) + " & …" * bool(runs[2:])

        return f"[{', '.join(map(along, tensor.visible))}]"

    def to_consumer(self, sharded: ShardedAxis, producer: Tensor, consumer: Tensor) -> ShardedAxis | None:
        """The same turns along a logical axis of the consumer, if each device then reads only its own."""
        if (root := self._pairs(producer, consumer).get(sharded.axis)) is None:
            return None
        found: ShardedAxis | None = replace(sharded, axis=root)
        for transform in consumer.history(consumer.logical):
            if found and found.axis in transform.inputs:
                is_regrouping = isinstance(transform, Split | Merge)
                found = self._regrouped(found, transform.inputs, transform.outputs) if is_regrouping else None
        return found

    def to_producer(self, sharded: ShardedAxis, producer: Tensor, consumer: Tensor) -> ShardedAxis | None:
        found: ShardedAxis | None = sharded
        for transform in reversed(consumer.history(consumer.logical)):
            if found and found.axis in transform.outputs:
                is_regrouping = isinstance(transform, Split | Merge)
                found = self._regrouped(found, transform.outputs, transform.inputs) if is_regrouping else None
        pairs = self._pairs(producer, consumer).items()
        return next((replace(found, axis=axis) for axis, root in pairs if found and root == found.axis), None)

    def _pairs(self, producer: Tensor, consumer: Tensor) -> dict[AxisId, AxisId]:
        """A scan or a sort needs whole rows, so its own axis is paired with none."""
        axes, whole = self.state.axes, consumer.constrained
        pairs = ((a, b) for a, b in axis_pairs(producer, consumer) if b not in whole)
        return {a: b for a, b in pairs if not (axes[a].is_broadcast or axes[b].is_broadcast)}

    def _regrouped(
        self, sharded: ShardedAxis, given: tuple[AxisId, ...], made: tuple[AxisId, ...]
    ) -> ShardedAxis | None:
        """Across a split or a merge, either way. Of two axes, the first is the outer one."""
        if len(given) == 2:
            step = self.extent(given[1]) if sharded.axis == given[0] else 1
            return ShardedAxis(made[0], sharded.run * step, sharded.count)
        outer, inner = made
        if not (width := self.extent(inner)) or not sharded.period:
            return None
        if sharded.run % width == 0:
            return ShardedAxis(outer, sharded.run // width, sharded.count)
        return replace(sharded, axis=inner) if width % sharded.period == 0 else None

    def _declared(self, tensor: Tensor) -> Sharding:
        sharding = Sharding(tensor.mesh)
        for axis in device_axes(tensor):
            if (splits := splits_to(tensor, axis.id)) is None or not all(map(self.divides, splits)):
                continue
            sharded = ShardedAxis(axis.id, 1, self.extent(axis.id))
            for split in reversed(splits):
                step = self.extent(split.inner) if sharded.axis == split.outer else 1
                sharded = ShardedAxis(split.source, sharded.run * step, sharded.count)
            self._add(sharding, axis.parallel, sharded)
        return sharding

    def _add(self, sharding: Sharding, parallel: ParallelType, sharded: ShardedAxis | None) -> None:
        if sharded and not any(map(sharded.overlaps, (*sharding.axes.values(), *sharding.reduced.values()))):
            is_reduced = self.state.axes[sharded.axis].is_reduction
            (sharding.reduced if is_reduced else sharding.axes).setdefault(parallel, sharded)

    def _follow_producers(self, tensor: Tensor) -> None:
        """The operand that is sharded in most ways goes first."""

        def rank(id_: TensorId) -> tuple[int, int]:
            mesh = self[id_].mesh
            return len(self[id_].axes), len(mesh.shape) if mesh else 0

        own = self[tensor.id]
        for id_ in sorted(tensor.producers, key=rank, reverse=True):
            own.mesh = own.mesh or self[id_].mesh
            for parallel, sharded in self[id_].axes.items():
                if own.mesh and own.mesh.size(parallel) == sharded.count and parallel not in own.axes:
                    self._add(own, parallel, self.to_consumer(sharded, self.state[id_], tensor))

    def _follow_consumers(self, tensor: Tensor) -> None:
        """An input takes only the mesh, since its sharding is the caller's to say."""
        own = self[tensor.id]
        for id_ in reversed(readers(self.state, tensor)):
            theirs = self[id_]
            own.mesh = own.mesh or theirs.mesh
            for parallel, sharded in (
                () if tensor.is_input else (*theirs.reduced.items(), *theirs.axes.items())
            ):
                if own.mesh and own.mesh.size(parallel) == sharded.count:
                    self._add(own, parallel, self.to_producer(sharded, tensor, self.state[id_]))
