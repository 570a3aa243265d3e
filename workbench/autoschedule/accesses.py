"""How a kernel's dimensions move through the global memory that it reads and writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from workbench.analysis.inlining.best_effort_replay import descendants
from workbench.arith.evaluate import fold, is_extent
from workbench.arith.expr import Call, Expr, find, rewrite, walk
from workbench.arith.simplify import linear
from workbench.autoschedule.segmenter.iteration_space import Dim, Dims, Space, is_plain, loaded_dims, real
from workbench.ir.domain import AxisId
from workbench.ir.op import Load, Mapped, Position, TensorId
from workbench.ir.tensor import Tensor


@dataclass(frozen=True, slots=True)
class Access:
    tensor: TensorId
    reader: TensorId | None  # None for a store
    itemsize: int
    order: tuple[Dim, ...]  # those that move it, from the longest stride to the shortest
    depends: frozenset[Dim]  # also through the indices that it loads
    dims: Dims | None  # of its array axes, if it is plain
    is_repeated: bool = False  # along axes of the reader for which it has not even a broadcast
    is_indirect: bool = False
    is_scattered: bool = False  # neighbours in memory are picked by loaded indices
    divisor: Expr | None = None  # it moves by one element in so many steps along its innermost dimension


def in_memory(tensor: Tensor, layout: Sequence[AxisId] | None) -> list[int]:
    """The places of its array axes that are stored, outermost in memory first."""
    axes = layout or tensor.in_memory
    return [tensor.visible.index(x) for x in axes if x in tensor.visible and not tensor.axes[x].is_broadcast]


def store(tensor: Tensor, dims: Dims, layout: Sequence[AxisId] | None) -> Access:
    visible = tuple(dim for dim, axis in zip(dims, tensor.logical, strict=True) if axis in tensor.visible)
    order = real(visible[place] for place in in_memory(tensor, layout))
    return Access(tensor.id, None, tensor.dtype.itemsize, order, frozenset(order), visible)


def read(load: Load, tensor: Tensor, layout: Sequence[AxisId] | None, reader: Tensor, space: Space) -> Access:
    dims = space.members[reader.id]

    def behind(position: Position | Mapped) -> tuple[Dim, ...]:
        made = descendants(reader, [reader.root[position.axis]])
        return real(dim for dim, axis in zip(dims, reader.logical, strict=True) if axis in made)

    indices = [load.indices[place] for place in in_memory(tensor, layout)]
    moving = [dim for index in indices for position in by_stride(index) for dim in behind(position)]
    everywhere = (x for x in walk(*indices) if isinstance(x, Position | Mapped))
    return Access(
        tensor.id,
        reader.id,
        tensor.dtype.itemsize,
        order=tuple(reversed(dict.fromkeys(reversed(moving)))),
        depends=frozenset(dim for position in everywhere for dim in behind(position)),
        dims=loaded_dims(load, tensor, reader, dims) if is_plain(load, tensor, reader) else None,
        is_repeated=space.repeats(load, reader),
        is_indirect=bool(find(Load, *indices)),
        is_scattered=bool(indices and find(Load, indices[-1]) and not by_stride(indices[-1])),
        divisor=_divisor(indices[-1], reader) if indices else None,
    )


def over_logical(index: Expr, reader: Tensor) -> Expr:
    """An index of one of the reader's loads, with positions along its logical axes in place of its root's."""
    at = reader.root_indices({axis: Position(place) for place, axis in enumerate(reader.logical)})
    return rewrite(index, lambda x: at[reader.root[x.axis]] if isinstance(x, Position | Mapped) else x)


def _divisor(index: Expr, reader: Tensor) -> Expr | None:
    """The `n` of an index such as `i // n % m`, where `i` runs along one of the reader's logical axes."""
    index, factors = over_logical(index, reader), []
    while isinstance(index, Call) and index.function in ("floordiv", "mod") and is_extent(index.args[1]):
        factors += [index.args[1]] if index.function == "floordiv" else []
        index = index.args[0]
    return reduce(partial(fold, "mul"), factors) if factors and isinstance(index, Position) else None


def by_stride(index: Expr) -> list[Position | Mapped]:
    """The positions in an index, but not those in its loads."""
    terms = linear(index).terms.items()
    found = [(abs(factor), position) for atom, factor in terms for position in _outside_loads(atom)]
    return [position for _, position in sorted(found, key=lambda pair: (-pair[0], pair[1].axis))]


def _outside_loads(expr: Expr) -> Iterator[Position | Mapped]:
    pending, seen = [expr], set()
    while pending:
        if isinstance(part := pending.pop(), Position | Mapped):
            yield part
        elif not isinstance(part, Load) and part not in seen:
            seen.add(part)
            pending += part.children
