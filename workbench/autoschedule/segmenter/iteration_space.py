"""Tensors that can run in one loop nest, and the dimensions that their axes stand for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from workbench.arith.expr import ZERO
from workbench.ir.domain import AxisId
from workbench.ir.op import Load, Mapped, OpKind, TensorId
from workbench.ir.tensor import Tensor

Dim = AxisId  # a dimension is named after the first axis that stood for it
Dims = tuple[Dim | None, ...]  # one for each logical axis of a tensor; None for a broadcast


def real(dims: Iterable[Dim | None]) -> tuple[Dim, ...]:
    return tuple(dim for dim in dims if dim is not None)


def is_plain(load: Load, producer: Tensor, reader: Tensor) -> bool:
    """Whether the reader's element tells the producer's with no arithmetic."""
    mapped = [index for index in load.indices if isinstance(index, Mapped)]
    return (
        not reader.history(reader.logical)
        and len(set(mapped)) == len(mapped)
        and all(
            isinstance(index, Mapped) or (index == ZERO and axis.is_broadcast)
            for index, axis in zip(load.indices, producer.domain(producer.visible), strict=True)
        )
    )


def only_load(producer: Tensor, reader: Tensor) -> Load | None:
    """The reader's load of the producer, if it is plain and there is no other."""
    assert reader.op
    first, *others = (load for load in reader.op.loads if load.tensor == producer.id)
    return first if not others and is_plain(first, producer, reader) else None


def loaded_dims(load: Load, producer: Tensor, reader: Tensor, dims: Dims) -> Dims:
    """The dimensions of the producer's array axes, given a plain load and the reader's."""
    of_axis = dict(zip(reader.logical, dims, strict=True))
    return tuple(
        of_axis[reader.root[index.axis]] if isinstance(index, Mapped) and not axis.is_broadcast else None
        for index, axis in zip(load.indices, producer.domain(producer.visible), strict=True)
    )


@dataclass(eq=False)
class Space:
    """Every reduction in it spans all of `dims`, and reduces the same ones."""

    dims: tuple[Dim, ...]
    reduced: tuple[Dim, ...] = ()
    members: dict[TensorId, Dims] = field(default_factory=dict)
    later_readers: list[TensorId] = field(default_factory=list)  # of what it stores
    # Tensors that fit only if they lack no dimension, or just the reduced ones, with those that they lack.
    doubts: list[tuple[TensorId, frozenset[Dim]]] = field(default_factory=list)

    resolved: dict[AxisId, Dim | None] = field(default_factory=dict)  # what each broadcast is stretched along
    guests: dict[TensorId, TensorId] = field(default_factory=dict)  # computed by regions, with their hosts
    halo: frozenset[Dim] = frozenset()  # along which those regions exceed the host's tile

    def repeats(self, load: Load, reader: Tensor) -> bool:
        """Whether the reader runs along a dimension for which the producer has no axis, as a formula allows.

        Loops that merge such a dimension cannot be carried to the producer, as they can past a `broadcast`.
        """
        if reader.op and reader.op.kind is OpKind.BROADCAST:
            return False
        matched = {reader.root[index.axis] for index in load.indices if isinstance(index, Mapped)}
        pairs = zip(reader.logical, self.members[reader.id], strict=True)
        others = [(axis, dim) for axis, dim in pairs if axis not in matched]
        return any(dim is not None or self.resolved.get(axis) is not None for axis, dim in others)

    def reduce(self, dims: tuple[Dim, ...]) -> None:
        added = [dim for dim in dims if dim not in self.dims]
        self.dims, self.reduced = (*self.dims, *added), dims
        self.doubts = [(id_, lacking.union(added)) for id_, lacking in self.doubts]

    def absorb(self, other: Space, renaming: Mapping[Dim, Dim]) -> None:
        added = frozenset(self.dims) - set(renaming.values())
        self.reduced = self.reduced or tuple(renaming[dim] for dim in other.reduced)
        for id_, dims in other.members.items():
            self.members[id_] = tuple(None if dim is None else renaming[dim] for dim in dims)
        self.resolved |= {
            axis: None if dim is None else renaming[dim] for axis, dim in other.resolved.items()
        }
        self.guests |= other.guests
        self.halo |= {renaming[dim] for dim in other.halo}
        self.later_readers += other.later_readers
        self.doubts += [(id_, added | {renaming[dim] for dim in lacking}) for id_, lacking in other.doubts]

    def misfits(self) -> list[TensorId]:
        return [id_ for id_, lacking in self.doubts if lacking and lacking != set(self.reduced)]
